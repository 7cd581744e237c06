"""Trainloom, which loads its batch in every step. `plain` is its model in PyTorch's own operations."""

import contextlib
import pickle

from benchmarks.contenders import job, turns
from benchmarks.trainee import learner_of, plain_pytorch

given, variant = job()
steps = pickle.loads(given["steps"])
learner, ready = learner_of(steps.recipe), steps[given["step"]]
for block in learner.model.blocks if "compiled" in variant else ():
    block.compile(dynamic=False)
with plain_pytorch() if "plain" in variant else contextlib.nullcontext():
    for _ in turns(given["device"]):
        learner.update(ready if "plain" in variant else steps[given["step"]], 0.01)
