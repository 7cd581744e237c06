"""Tune Whisper for a time budget, and score it beside the untuned model and `Seq2SeqTrainer`.

Flags that this script does not know go to `train`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import clips_of, machine, trainloom
from benchmarks.peers import whisper_trainer
from trainloom import SavedModel
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.hardware import set_up
from trainloom.engine.loader import BatchLoader
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.run import Run
from trainloom.recipes.configure import configure
from trainloom.recipes.whisper.recipe import WhisperRecipe


def report(name, model, corpus, *flags):
    scores = json.loads(trainloom("eval", model, corpus, "--json", *flags))
    print(
        f"{name}: WER {scores['wer']:.2%}, CER {scores['cer']:.2%} on {scores['count']} clips. "
        f"As written: WER {scores['written_wer']:.2%}, CER {scores['written_cer']:.2%}",
        flush=True,
    )
    return scores["wer"]


def speech_per_second(recipe, run):
    """A step's speech is its transcripts' tokens, at the corpus's seconds for each token."""
    config, vocabulary = recipe.config, recipe.vocabulary
    data = prepare(WhisperRecipe, config, Reporter())
    split = data.encoded(WhisperRecipe, config, recipe.assets, Reporter()).train
    tokens = sum(len(vocabulary.encode(example.text)) for example in data.train)
    loader = BatchLoader(
        recipe, split, Plan(split.lengths, split.sources, config.batch, config.seed)
    )
    targets = (loader[step].micro_batches[0].batch["targets"] for step in range(100))
    per_step = np.mean([((x >= 0) & (x < vocabulary.end)).sum() for x in targets])
    lines = list(map(json.loads, (run / "metrics.jsonl").read_bytes().splitlines()))[1:]
    step_seconds = np.mean([line["data_seconds"] + line["model_seconds"] for line in lines])
    return per_step * data.train.lengths.sum() / tokens / step_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--init", default="openai/whisper-tiny")
    parser.add_argument("--peer", action="store_true", help="give the Trainer as much time")
    parser.add_argument("--keep", type=Path, help="a folder for the run")
    args, flags = parser.parse_known_args()
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists, and a run that resumes cannot be timed.")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        run, start = args.keep or Path(scratch, "run"), time.perf_counter()
        trainloom("train", "whisper", args.corpus, "--out", run, "--init", args.init, *flags)
        print(f"The train command took {(seconds := time.perf_counter() - start):.0f} s.")
        config = configure("whisper", {}, None, Run(run))
        recipe = WhisperRecipe(config, SavedModel.open(run).assets)
        tuned, token = report("tuned", run, args.corpus), recipe.details.token
        untuned = report(f"untuned, as {token}", args.init, args.corpus, "--language", token)
        print(f"{1 - tuned / untuned:.1%} fewer word errors", flush=True)
        if args.peer:
            bf16, out = set_up(config.hardware).precision == "bf16", Path(scratch, "peer")
            clips = clips_of(args.corpus, "train")
            theirs = whisper_trainer.train(
                args.init, clips, token, seconds, config.optim.lr, bf16, out
            )
            ours = speech_per_second(recipe, run)
            print(
                f"Seconds of speech a second: {ours:.1f} against {theirs:.1f}, {ours / theirs:.1f}×"
            )
            report("Seq2SeqTrainer", out, args.corpus)


if __name__ == "__main__":
    main()
