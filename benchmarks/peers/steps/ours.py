"""Trainloom's update on a ready batch. `plain` is its model in PyTorch's own operations."""

import contextlib
import pickle

from benchmarks.peers.steps import job, turns
from benchmarks.training_setup import learner_of, plain_pytorch
from trainloom.engine.distributed.parallel import blocks_of
from trainloom.recipes.rwkv_tts import model

given, variant = job()
steps = pickle.loads(given["steps"])
learner, ready = learner_of(steps.recipe), steps[given["step"]]
if "compiled" in variant:
    model.wkv7 = model.wkv7.__wrapped__  # with a single batch, the compiler can take that too
    for block in blocks_of(learner.model, steps.recipe.block_lists):
        block.compile(dynamic=False)
with plain_pytorch() if "plain" in variant else contextlib.nullcontext():
    for _ in turns(given["device"]):
        learner.update(ready, 0.01)
