"""`prepare bert` on 100 MB and 1 GB, and the first batch of a corpus of 200 million sentences.

The text is the given corpus's documents over and over, each with a number that makes it new. The
largest corpus is one file under many names: it is tokenized once, while its index has full size.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, measured, trainloom
from trainloom.text import sentences
from trainloom.text.store import SHARD_BYTES
from trainloom.text.tokenizer import Subwords

SENTENCES = 200_000_000


def write(path, lines, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        for number, line in enumerate(itertools.cycle(lines)):
            file.write(f"{number} {line}\n".encode())
            if file.tell() >= size:
                break
    return path


def preparing(folder, lines):
    for megabytes in (100, 1000):
        path = write(folder / "text.txt", lines, megabytes * 10**6)
        _, seconds, peak = measured("prepare", "bert", path)
        print(f"{megabytes} MB: {seconds:.0f} s, {megabytes / seconds:.1f} MB/s, {peak:.0f} MB")
    write(path, lines, 10**7)
    trainloom("train", "bert", path, "--out", folder / "run", "--steps", 1)
    subwords = Subwords((folder / "run/model/tokenizer.json").read_bytes())
    texts = [sentence for line in lines for sentence in sentences.split(line)]
    start = time.perf_counter()
    subwords.tokenizer.encode_batch_fast(texts, False, False)
    rate = sum(len(text.encode()) for text in texts) / (time.perf_counter() - start) / 1e6
    print(f"the tokenizer alone, on sentences in memory: {rate:.1f} MB/s", flush=True)


def starting(folder, lines):
    first = write(folder / "large" / "0.txt", lines, SHARD_BYTES)
    count = json.loads(trainloom("check", "bert", first, "--json"))["sentences"]
    for number in range(1, copies := -(-SENTENCES // count)):
        os.link(first, first.with_stem(str(number)))
    print(f"{copies * count:,} sentences, {copies * first.stat().st_size / 1e9:.0f} GB")
    trainloom("prepare", "bert", first.parent)
    # The whole command: it also takes the step, validates, and writes a checkpoint and the model.
    _, seconds, peak = measured(
        "train", "bert", first.parent, "--out", folder / "big", "--steps", 1
    )
    print(f"train --steps 1: {seconds:.0f} s, {peak:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of .txt files, a document a line")
    parser.add_argument("--only", choices=("preparing", "starting"))
    args = parser.parse_args()
    print(machine())
    texts = (path.read_text(encoding="utf-8") for path in sorted(args.corpus.glob("*.txt")))
    lines = [line for text in texts for line in text.splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINLOOM_CACHE"] = str(Path(scratch) / "cache")
        for part in (preparing, starting):
            if args.only in (None, part.__name__):
                part(Path(scratch), lines)


if __name__ == "__main__":
    main()
