"""Score Whisper-small, without fine-tuning, on the test split that `asr_accuracy` uses."""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from benchmarks.common import clips_of, machine
from benchmarks.quality.judges import format_error_rates, load_whisper, spell_digits, transcribe
from trainloom.audio.decode import read_audio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with test/")
    parser.add_argument("--language", required=True)
    parser.add_argument("--spell-digits", action="store_true", help="count 7 as seven")
    parser.add_argument("--bf16", action="store_true", help="faster on a CPU that has it")
    args = parser.parse_args()
    print(machine())
    clips, whisper = clips_of(args.corpus, "test"), load_whisper(args.language)
    with tempfile.TemporaryDirectory() as scratch:
        if args.bf16:
            whisper.model.to(torch.bfloat16)
            os.environ["TRAINLOOM_CACHE"] = scratch  # the judge's cache holds fp32 transcripts
        predictions = transcribe(whisper, [read_audio(Path(clip.audio)) for clip in clips])
    if args.spell_digits:
        predictions = list(map(spell_digits, predictions))
    print("Whisper-small:", format_error_rates([clip.text for clip in clips], predictions))


if __name__ == "__main__":
    main()
