"""Beam search against pyctcdecode with KenLM: the same outputs, ARPA file and beam, one thread.

The peer's weights are tuned on the run's held-out clips, and Trainloom keeps its defaults.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import torch

from benchmarks.common import PEER_SCRIPTS, machine, peer_python, race, ratio, write_manifest
from benchmarks.common import trainloom as command
from trainloom.engine.config import settings
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import prepare, read_sets
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.decode import DEFAULT_BEAM_WIDTH, Decoder
from trainloom.recipes.loading import load_model

GRID = {"alpha": (0.1, 0.3, 0.5), "beta": (0.0, 1.5, 3.0), "unk_score_offset": (-10.0, -3.0, 0.0)}


@torch.no_grad()
def frame_probabilities(recipe, model, split):
    batches = (recipe.collate([recipe.load(split, i, None, False)]) for i in range(len(split)))
    return [
        model(batch["features"], batch["lengths"]).logits.softmax(-1).numpy() for batch in batches
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus", help="the run's corpus, with train/ and test/")
    args, reporter = parser.parse_args(), Reporter()
    print(machine())
    recipe, model, _ = load_model(args.run, {"hardware.device": "cpu"}, reporter)
    config = settings.override(recipe.config, {"train": [args.corpus]})
    data = prepare(type(recipe), config, reporter)
    splits = {
        "valid": data.valid,
        "test": Split(read_sets(type(recipe), config, [args.corpus], "test", reporter)),
    }
    probs = {name: frame_probabilities(recipe, model, split) for name, split in splits.items()}
    references = {
        name: [split[i].text for i in range(len(split))] for name, split in splits.items()
    }

    with tempfile.TemporaryDirectory() as scratch:
        arpa, saved = Path(scratch, "lm.arpa"), Path(scratch, "outputs.npz")
        train_rows = (("a.wav", data.train[i].text) for i in range(len(data.train)))
        command("lm", write_manifest(Path(scratch, "train.jsonl"), train_rows), "--out", arpa)
        log_probs = {
            f"{name}{index}": np.log(clip_probs + 1e-30)
            for name in splits
            for index, clip_probs in enumerate(probs[name])
        }
        np.savez(saved, **log_probs)
        decoder = Decoder(
            settings.override(config, {"decode.lm": str(arpa)}), recipe.alphabet, {}, reporter
        )
        script = PEER_SCRIPTS / "pyctcdecode_search.py"
        peer_command = [peer_python("pyctcdecode==0.5.0", "kenlm==0.3.0"), script, arpa, saved]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(
            [*peer_command, json.dumps(recipe.alphabet.symbols)], **pipes
        ) as process:

            def peer(split, weights):
                print(
                    json.dumps([split, DEFAULT_BEAM_WIDTH, weights]), file=process.stdin, flush=True
                )
                return json.loads(process.stdout.readline())

            candidates = [
                dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())
            ]
            best = min(
                candidates,
                key=lambda weights: jiwer.wer(references["valid"], peer("valid", weights)),
            )
            runners = {
                "trainloom": lambda: [recipe.alphabet.decode(decoder(x)) for x in probs["test"]],
                "pyctcdecode": lambda: peer("test", best),
            }
            times = race(runners, rounds=5, warm_up=1)
            for name, run in runners.items():
                texts, took = (references["test"], run()), np.median(times[name])
                wer, cer = jiwer.wer(*texts), jiwer.cer(*texts)
                print(f"{name}: WER {wer:.2%}, CER {cer:.2%}, {took:.2f} s")
    low, median, high = ratio(times["pyctcdecode"], times["trainloom"])
    print(
        f"{median:.1f}x ({low:.1f} to {high:.1f}) at a beam of {DEFAULT_BEAM_WIDTH}; "
        f"the peer had {best}"
    )


if __name__ == "__main__":
    main()
