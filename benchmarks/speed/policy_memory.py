"""The published π0.5 with random weights: the peak memory of sampling, and of fine-tuning.

`sample` loads bf16 weights and samples a chunk from three cameras. `train` takes two updates of
the `pi05-24gb` preset, with three cameras and a full prompt. Each runs in a process of its own. On
a GPU the figure is what PyTorch reserves, and else the resident memory. `count` takes the same
updates on the meta device, which computes nothing, and adds up the tensors that are alive at once.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
import weakref
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.common import machine
from benchmarks.training_setup import learner_of, meta_learner
from trainloom.engine.config.settings import override
from trainloom.engine.loader import MicroBatch, RankBatch
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import WEIGHTS, write_model
from trainloom.recipes.loading import load_model
from trainloom.recipes.pi0.config import PRESETS
from trainloom.recipes.pi0.data import ROBOTS
from trainloom.recipes.pi0.prompts import TOKENIZER, train_tokenizer
from trainloom.recipes.pi0.recipe import Item, Pi0Recipe
from trainloom.robot.observation import Observation
from trainloom.robot.scaling import Robot, Scale
from trainloom.robot.space import Channel, RobotLayout

IMAGES = dict.fromkeys(("base", "left_wrist", "right_wrist"), np.zeros((224, 224, 3), np.uint8))
OBSERVATION = Observation(IMAGES, np.zeros(32, np.float32), "fold the shirt")


def build_recipe(preset, **flags):
    config = override(PRESETS[preset], {"recipe": "pi0", "preset": preset, **flags})
    indices, scale = list(range(32)), Scale([0.0] * 32, [1.0] * 32)
    channel = Channel([("values", 32)], list(map(str, indices)), indices, indices)
    robot = Robot(30, list(IMAGES), [], RobotLayout(channel, channel, []), scale, scale)
    assets = {ROBOTS: msgspec.json.encode({"arm": robot}), TOKENIZER: train_tokenizer(config, [])}
    return Pi0Recipe(config, assets)


def peak_memory_gb():
    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def write_random_model(folder):
    recipe = build_recipe("pi05", freeze="vision,language,expert", **{"model.frozen_bf16": True})
    weights = {
        name: x.normal_(std=0.01) if not x.any() else x
        for name, x in recipe.build_model().state_dict().items()
    }
    write_model(folder, recipe, weights)


def sample(folder):
    policy = load_model(str(folder), {}, Reporter()).policy(Reporter())
    start, size = time.perf_counter(), (folder / WEIGHTS).stat().st_size / 1e9
    assert np.isfinite(policy.denoise(OBSERVATION, policy.noise(np.random.default_rng(0)))).all()
    seconds, peak_gb = time.perf_counter() - start, peak_memory_gb()
    print(f"sampled in {seconds:.0f} s, with a peak of {peak_gb:.2f} GB")
    print(f"{peak_gb / size:.2f}x the {size:.2f} GB of weights")


class MemoryTracker(TorchDispatchMode):
    """Adds up the bytes of the meta tensors that are alive."""

    def __init__(self):
        super().__init__()
        self.sizes, self.live_bytes, self.peak_bytes = {}, 0, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for storage in (x.untyped_storage() for x in tree_leaves(result) if torch.is_tensor(x)):
            if storage.device.type == "meta" and id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage))
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return result

    def free(self, key):
        self.live_bytes -= self.sizes.pop(key)


def run_updates(recipe, learner, micro_size):
    noise = np.random.default_rng(0).standard_normal((2, 50, 32), np.float32)
    item = Item("arm", OBSERVATION, noise[0], noise[1:], np.array([0.5]), None, None)
    with patch.object(recipe.prompter, "tokens", return_value=[5] * recipe.config.prompt.length):
        batch = recipe.collate([item] * micro_size)
    # The second update has the optimizer's moments, and two micro-batches' gradients.
    for step in range(2):
        micro_batches = [MicroBatch(batch, 0, 1)] * (step + 1)
        learner.update(RankBatch(step, micro_batches, recipe.counts(batch)), 1)


def train(micro_size):
    recipe = build_recipe("pi05-24gb")
    learner = learner_of(recipe)
    run_updates(recipe, learner, micro_size)
    print(f"micro-batches of {micro_size}, {learner.hardware.precision}: {peak_memory_gb():.2f} GB")


def counted_gb(micro_size):
    """At the peak, and between updates. Without autocast, a product is in its weight's type."""
    recipe = build_recipe("pi05-24gb")
    with MemoryTracker() as tracker, meta_learner(recipe) as learner:
        tracker.peak_bytes = 0
        run_updates(recipe, learner, micro_size)
    return tracker.peak_bytes / 1e9, tracker.live_bytes / 1e9


def count(micro_size):
    peak_gb, resting_gb = counted_gb(micro_size)
    print(
        f"micro-batches of {micro_size}: {peak_gb:.1f} GB peak, {resting_gb:.1f} GB between updates"
    )


def run_in_subprocess(job, argument):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(job, argument).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("sample", "train", "count"))
    parser.add_argument("--micro-size", type=int, default=PRESETS["pi05-24gb"].batch.micro_size)
    args = parser.parse_args()
    print(machine(), flush=True)
    if args.what != "sample":
        return run_in_subprocess(train if args.what == "train" else count, args.micro_size)
    with tempfile.TemporaryDirectory() as scratch:
        run_in_subprocess(write_random_model, folder := Path(scratch, "model"))
        return run_in_subprocess(sample, folder)


if __name__ == "__main__":
    main()
