"""From `train asr` to its first step, on a prepared listing of millions of clips.

Every clip is a file of its own, with a transcript of its own. Since 5,000 hours of features fit on
no small disk, each run of 256 files holds the same audio. That gives as many pieces in the cache as
distinct audio would.
"""

import argparse
import io
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import machine, measured
from trainloom.audio.clip_pieces import PIECE_CLIPS


def write_corpus(folder, clips):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 5)) for _ in range(50_000)]
    with (folder / "draft").open("w", encoding="utf-8") as listing:
        listing.write("file_name,text,speaker\n")
        for first in range(0, clips, PIECE_CLIPS):
            samples = np.zeros(rng.integers(48_000, 112_000), np.int16)  # 5 s on average
            samples[:200] = rng.integers(-3000, 3000, 200)
            soundfile.write(audio := io.BytesIO(), samples, 16_000, format="FLAC")
            (folder / f"clips/{first}").mkdir(parents=True, exist_ok=True)
            for row in range(first, min(first + PIECE_CLIPS, clips)):
                (folder / (name := f"clips/{first}/{row}.flac")).write_bytes(audio.getvalue())
                chosen = rng.integers(len(words), size=len(samples) // 8000).tolist()
                listing.write(f"{name},{' '.join(words[i] for i in chosen)},s{first % 5003}\n")
    (folder / "draft").rename(folder / "metadata.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=3_600_000)
    parser.add_argument("--keep", type=Path, help="a folder for the corpus and cache, to reuse")
    parser.add_argument("--check", action="store_true", help="measure `check` too")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        corpus = (args.keep or Path(scratch)) / "corpus"
        os.environ["TRAINLOOM_CACHE"] = str(corpus.with_name("cache"))
        if not (corpus / "metadata.csv").exists():
            corpus.mkdir(parents=True, exist_ok=True)
            write_corpus(corpus, args.clips)
        for command in ("prepare", "check")[: 1 + args.check]:
            _, seconds, megabytes = measured(command, "asr", corpus)
            print(f"{command}: {seconds:,.0f} s, {megabytes:,.0f} MB", flush=True)
        for _ in range(3):
            started, run = time.time(), Path(scratch, "run")
            flags = "--steps", 1, "--validation.max-examples", 300
            _, seconds, megabytes = measured("train", "asr", corpus, "--out", run, *flags)
            # The run's settings are the last thing that is written before the first step.
            first_step = (run / "config.yaml").stat().st_mtime - started
            print(f"first step: {first_step:.1f} s, exit: {seconds:.1f} s, {megabytes:,.0f} MB")
            shutil.rmtree(run)


if __name__ == "__main__":
    main()
