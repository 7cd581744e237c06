"""Train a `small` voice for a time budget, and have Whisper-small hear its test sentences."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--language", required=True)
    parser.add_argument("--recipe", default="flow-tts")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--keep", type=Path, help="a folder for the run")
    args, settings = parser.parse_known_args()  # the rest go to `train`
    print(machine())
    trainloom("prepare", args.recipe, args.corpus)
    with tempfile.TemporaryDirectory() as scratch:
        run, start = args.keep or Path(scratch), time.perf_counter()
        trainloom(
            "train", args.recipe, args.corpus, "--out", run, "--budget", args.budget, *settings
        )
        print(f"the train command took {time.perf_counter() - start:.0f} s", flush=True)
        flags = "--judge", "openai/whisper-small", "--language", args.language, "--json"
        found = json.loads(trainloom("eval", run, args.corpus, *flags))
    for name, key in {"voice": "", "codec": "codec_", "recordings": "recordings_"}.items():
        if key + "cer" in found:
            print(f"{name}: CER {found[key + 'cer']:.2%}, WER {found[key + 'wer']:.2%}")
    print(f"on {found['count']} sentences")
    if "ended" in found:
        print(f"{found['ended']:.0%} ended by themselves")


if __name__ == "__main__":
    main()
