"""Train a `small` TTS model for a time budget, and score its test sentences with two judges."""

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
        flags = "--judge", "openai/whisper-small", "--language", args.language, "--mos", "--json"
        scores = json.loads(trainloom("eval", run, args.corpus, *flags))
    for name, key in {"voice": "", "codec": "codec_", "recordings": "recordings_"}.items():
        if key + "cer" in scores:
            print(f"{name}: CER {scores[key + 'cer']:.2%}, WER {scores[key + 'wer']:.2%}", end="")
            print(f", Distill-MOS {scores[key + 'mos']:.2f}")
    print(f"on {scores['count']} sentences")
    if "ended" in scores:
        print(f"{scores['ended']:.0%} ended by themselves")


if __name__ == "__main__":
    main()
