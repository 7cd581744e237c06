"""Score the real recordings of the test strings of `digit_strings` with Whisper-small."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import clips_of, machine
from benchmarks.quality.asr_baselines import whisper_predictions
from benchmarks.quality.digit_strings import write_corpus
from benchmarks.quality.judges import format_error_rates, spell_digits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path, help="a folder with test/")
    parser.add_argument("--bf16", action="store_true", help="faster on a CPU that has it")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(args.digits, Path(scratch), ["test"])
        clips = clips_of(Path(scratch), "test")
        predictions = list(map(spell_digits, whisper_predictions(clips, "en", args.bf16)))
    print("recordings:", format_error_rates([clip.text for clip in clips], predictions))


if __name__ == "__main__":
    main()
