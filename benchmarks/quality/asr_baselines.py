"""Score Whisper-small, without fine-tuning, on the test split that `asr_accuracy` uses."""

import argparse
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.common import clips_of, machine
from benchmarks.quality.judges import format_error_rates, load_whisper, spell_digits, transcribe
from trainloom.audio.decode import read_audio
from trainloom.text.normalize import normalize

HOMOPHONES = {"oh": "zero", "won": "one", "to": "two", "too": "two", "for": "four", "ate": "eight"}


def respell_homophones(text):
    return " ".join(HOMOPHONES.get(word, word) for word in normalize(text).split())


def whisper_predictions(clips, language, bf16):
    whisper = load_whisper(language)
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ):
        if bf16:
            whisper.model.to(torch.bfloat16)
            os.environ["TRAINLOOM_CACHE"] = scratch  # the judge's cache holds fp32 transcripts
        return transcribe(whisper, [read_audio(Path(clip.audio)) for clip in clips])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with test/")
    parser.add_argument("--language", required=True)
    parser.add_argument("--spell-digits", action="store_true", help="count 7 as seven")
    parser.add_argument("--bf16", action="store_true", help="faster on a CPU that has it")
    args = parser.parse_args()
    print(machine())
    clips = clips_of(args.corpus, "test")
    predictions = whisper_predictions(clips, args.language, args.bf16)
    if args.spell_digits:
        predictions = list(map(spell_digits, predictions))
    references = [clip.text for clip in clips]
    print("Whisper-small:", format_error_rates(references, predictions))
    if args.spell_digits:
        respelt = list(map(respell_homophones, predictions))
        print("with homophones of digits accepted:", format_error_rates(references, respelt))


if __name__ == "__main__":
    main()
