"""Real tokens a second against the Hugging Face Trainer: the same BERT, dropout and batches.

After each of its steps we take the same one. Needs `pip install ".[peers]"`.
"""

import argparse
import time
from pathlib import Path

import transformers

from benchmarks.common import machine, ratio
from benchmarks.peers.bert_trainer import CLASSIC, MaskedOnly, rows_of, trainer
from benchmarks.training_setup import learner_of, steps_of

WARM_UP, ROUNDS = 4, 10
PEERS = {
    "sdpa": {},
    "eager attention": {"attention": "eager"},
    "compiled": {"torch_compile": True},
    "rewritten with a masked-only head": {"kind": MaskedOnly},
}


class Turns(transformers.TrainerCallback):
    def __init__(self, learner, steps):
        self.learner, self.steps, self.times, self.clock = learner, steps, [], time.perf_counter()

    def on_step_end(self, args, state, control, **_):
        self.learner.hardware.wait()
        start = time.perf_counter()
        self.learner.update(work := self.steps[state.global_step - 1], 0.1)
        self.learner.hardware.wait()
        tokens = sum(len(row.tokens) for row in rows_of(work))
        self.times.append((start - self.clock, time.perf_counter() - start, tokens))
        self.clock = time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    steps, _ = steps_of("bert", args.corpus, CLASSIC)
    learner = learner_of(steps.recipe)
    print(machine(), learner.hardware.precision)
    for name in args.peers:
        turns = Turns(learner, steps)
        trainer(learner, steps, turns, max_steps=WARM_UP + ROUNDS, **PEERS[name]).train()
        theirs, own, tokens = zip(*turns.times[WARM_UP:], strict=True)
        low, middle, high = ratio(theirs, own)
        rates = f"{sum(tokens) / sum(own):,.0f} against {sum(tokens) / sum(theirs):,.0f} tokens/s"
        print(f"{name}: {middle:.2f}x ({low:.2f} to {high:.2f}), {rates}", flush=True)


if __name__ == "__main__":
    main()
