"""Baselines for `bert_quality`: guesses at the same masks, and linear classifiers of the topics."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.common import PEER_SCRIPTS, machine, peer_python
from benchmarks.training_setup import learner_of, steps_of
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import read_sets
from trainloom.engine.reporter import Reporter
from trainloom.engine.validation import evaluate
from trainloom.recipes.bert.recipe import BertRecipe


def masked_test_sequences(recipe, test_folder):
    """Those of `trainloom eval`, whose masks depend on the tokenizer and not on the weights."""
    config, reporter, learner = recipe.config, Reporter(), learner_of(recipe)
    splits = {"test": Split(read_sets(BertRecipe, config, [str(test_folder)], "test", reporter))}
    split = recipe.encode(config, recipe.assets, splits, reporter)["test"]
    return [record.sequence for record in evaluate(recipe, learner.model, split, learner.hardware)]


def masked_baselines(corpus):
    loader, _ = steps_of("bert", corpus / "train", {})
    passages = (loader.split[index] for index in range(len(loader.split)))
    train_tokens = np.concatenate([p.tokens[p.start : p.end] for p in passages])
    commonest = np.bincount(train_tokens).argmax()

    sequences = masked_test_sequences(loader.recipe, corpus / "test")
    targets = np.concatenate([sequence.targets for sequence in sequences])
    inputs = np.concatenate([sequence.tokens[sequence.masked_positions] for sequence in sequences])
    print(f"the commonest token: {np.mean(targets == commonest):.1%} of {len(targets):,} targets")
    # A tenth of the targets are left unchanged in the input, so copying gets those right.
    copied = np.where(inputs == loader.recipe.subwords.ids["mask"], commonest, inputs)
    print(f"the same, but copying what is not [MASK]: {np.mean(targets == copied):.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("topics", type=Path, help="a folder with train.tsv, dev.tsv and test.tsv")
    args = parser.parse_args()
    print(machine())
    masked_baselines(args.corpus)
    python = peer_python("sentence-transformers==6.3.0", "scikit-learn==1.9.1", "torch==2.13.0")
    subprocess.run([python, PEER_SCRIPTS / "topic_classifiers.py", args.topics], check=True)


if __name__ == "__main__":
    main()
