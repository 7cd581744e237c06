"""Trainloom's update on a ready batch. `plain` is its model in PyTorch's own operations."""

import contextlib
import pickle

from benchmarks.peers.steps import load_job, timed_turns
from benchmarks.training_setup import learner_of, plain_pytorch
from trainloom.engine.distributed.parallel import blocks_of
from trainloom.recipes.rwkv_tts import model

job, variant = load_job()
loader = pickle.loads(job["loader"])
learner, batch = learner_of(loader.recipe), loader[job["step"]]
if "compiled" in variant:
    model.wkv7 = model.wkv7.__wrapped__  # with a single batch, the compiler can take that too
    for block in blocks_of(learner.model, loader.recipe.block_lists):
        block.compile(dynamic=False)
with plain_pytorch() if "plain" in variant else contextlib.nullcontext():
    for _ in timed_turns(job["device"]):
        learner.update(batch, 0.01)
