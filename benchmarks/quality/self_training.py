"""A few transcribed minutes alone, and with the rest of the training speech as --untranscribed.

The minutes are a seeded sample of the clips. Both runs get the same flags, validation split and
budget, and an empty cache.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import clips_of, machine, write_manifest
from benchmarks.quality.asr_accuracy import train_and_score
from trainloom.audio.decode import header_seconds


def divide(corpus, minutes, folder):
    """Returns a listing of the transcribed clips, and a folder of the others."""
    clips = clips_of(corpus, "train")
    clips = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    count = np.cumsum([header_seconds(clip.audio) for clip in clips]).searchsorted(60 * minutes)
    (rest := folder / "untranscribed").mkdir(parents=True, exist_ok=True)
    for clip in clips[count:]:
        shutil.copy(clip.audio, rest)
    rows = [(clip.audio, clip.text) for clip in clips[:count]]
    return write_manifest(folder / "transcribed.jsonl", rows), rest


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", type=Path, help="a folder with train/, validation/ and test/")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args, flags = parser.parse_known_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        listing, rest = divide(args.corpus, args.minutes, folder)
        flags = "--valid", args.corpus / "validation", *flags
        both = train_and_score(
            listing, args.corpus, folder / "self-trained", *flags, "--untranscribed", rest
        )
        alone = train_and_score(listing, args.corpus, folder / "alone", *flags)
    for metric in ("cer", "wer"):
        print(f"{metric.upper()}: {1 - both[metric] / alone[metric]:.1%} fewer errors")


if __name__ == "__main__":
    main()
