"""How soon `small` reaches the validation loss that the Hugging Face Trainer has after 20 minutes.

Both get the same tokenizer and passages, and are scored on the same masks. Each follows its
schedule by the clock, so that its learning rate has decayed when its time is up. Ours starts
afresh for each length of time. Needs `pip install ".[peers]"`.
"""

import argparse
import time
from pathlib import Path

import torch
import transformers

from benchmarks.bert_peer import CLASSIC, padded, trainer
from benchmarks.common import machine
from benchmarks.trainee import learner_of, steps_of
from trainloom.engine.config import parse_seconds
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.validation import evaluate

SHARED = {"text.size": CLASSIC["text.size"], "validation.share": 0.05}
RATIOS, WARM_UP = (80, 40, 20, 10, 5, 2), 0.06


class Clock(transformers.TrainerCallback):
    """A linear warm-up and decay."""

    def __init__(self, seconds):
        self.seconds, self.start = seconds, None

    def on_step_begin(self, args, state, control, optimizer, **_):
        self.start = self.start or time.perf_counter()
        done = (time.perf_counter() - self.start) / self.seconds
        for group in optimizer.param_groups:
            factor = max(min(done / WARM_UP, (1 - done) / (1 - WARM_UP)), 0)
            group["lr"] = args.learning_rate * factor

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = time.perf_counter() - self.start >= self.seconds


def their_loss(corpus, seconds, lr):
    steps, valid = steps_of("bert", corpus, CLASSIC | SHARED)
    learner = learner_of(steps.recipe)
    peer = trainer(learner, steps, Clock(seconds), max_steps=10**9, learning_rate=lr)
    peer.train()
    rows = [one.row for one in evaluate(steps.recipe, learner.model, valid, learner.hardware)]
    total = 0.0
    for first in range(0, len(rows), 16):
        batch = {k: x.to(peer.model.device) for k, x in padded(rows[first : first + 16]).items()}
        labels, _ = batch.pop("labels"), batch.pop("next_sentence_label")
        with torch.no_grad():
            logits = peer.model.eval()(**batch).prediction_logits
        total += torch.nn.functional.cross_entropy(logits.mT, labels, reduction="sum").item()
    return total / sum(len(row.places) for row in rows), peer.state.global_step


def our_loss(corpus, seconds):
    steps, valid = steps_of("bert", corpus, SHARED | {"steps": 10_000})
    learner = learner_of(steps.recipe)
    config, start, step = learner.config, time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / seconds) < 1:
        late = max(int(done * config.steps), config.schedule.warmup_steps)
        learner.update(steps[step], min(lr_factor(config, step), lr_factor(config, late)))
        learner.hardware.wait()
        step += 1
    records = evaluate(steps.recipe, learner.model.eval(), valid, learner.hardware)
    return steps.recipe.score(records, valid).metrics["masked_loss"], step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--budget", type=parse_seconds, default="20m")
    parser.add_argument("--lr", type=float, default=1e-3, help="the Trainer's")
    args = parser.parse_args()
    print(machine())
    target, steps = their_loss(args.corpus, args.budget, args.lr)
    print(f"Trainer: loss {target:.3f} after {args.budget:.0f} s, {steps} steps", flush=True)
    for times in RATIOS:
        loss, steps = our_loss(args.corpus, args.budget / times)
        print(f"ours: loss {loss:.3f} in 1/{times} of that time, {steps} steps", flush=True)
        if loss <= target:
            break


if __name__ == "__main__":
    main()
