"""A recipe's model and batches, without the training loop around them."""

import contextlib
import sys
from unittest.mock import patch

import torch

from trainloom.engine import pacing
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.reporter import Reporter
from trainloom.engine.start.starter import Starter
from trainloom.ops.jit import supports_simd
from trainloom.recipes.configure import configure
from trainloom.recipes.registry import get_spec


def steps_of(name, data, flags):
    """The training batch loader, which is indexed by step, and the validation split."""
    config = configure(name, {"train": [str(data)], **flags}, None, None)
    recipe_class, reporter = get_spec(name).recipe_class(), Reporter()
    prepared = prepare(recipe_class, config, reporter)
    recipe = recipe_class(config, recipe_class.fit(config, prepared.train, reporter))
    data = prepared.encoded(recipe_class, config, recipe.assets, reporter)
    plan = Plan(data.train.lengths, data.train.sources, config.batch, config.seed)
    return BatchLoader(recipe, data.train, plan), data.valid


def job_of(recipe_class, config, run):
    """What `train` has made of a run when it reaches its first step."""
    hardware = set_up(config.hardware)
    return Starter(recipe_class, run, hardware, World(), Reporter(), (), pacing.now()).start(config)


def learner_of(recipe):
    torch.manual_seed(0)
    has_parent = getattr(getattr(recipe, "details", None), "parent", None)  # as a text encoder has
    build = recipe.untuned_model if has_parent else recipe.build_model
    return Learner(recipe, build, set_up(recipe.config.hardware), World())


@contextlib.contextmanager
def meta_learner(recipe):
    """A learner on the meta device, posing as CUDA. It computes nothing and has no autocast."""
    with contextlib.ExitStack() as stack:
        for patcher in (
            patch("trainloom.engine.learner.seed_torch"),
            patch("torch.autocast", lambda *_, **__: contextlib.nullcontext()),
            patch("torch.is_autocast_enabled", return_value=False),
            patch.object(torch.Tensor, "is_cuda", property(lambda x: x.is_meta)),
            # These have no meta kernel. The optimizers work in place.
            *(patch(f"torch._fused_{x}_", lambda *_, **__: None) for x in ("adam", "adamw", "sgd")),
            patch("torch.nn.functional.ctc_loss", lambda x, *_, **__: x.sum((0, 2))),
        ):
            stack.enter_context(patcher)
        with (meta := torch.device("meta")):
            model = recipe.build_model()
        yield Learner(recipe, lambda: model, Hardware(meta), World())


@contextlib.contextmanager
def plain_pytorch():
    """Run every operation in its PyTorch reference form, without our CPU kernels."""
    with contextlib.ExitStack() as stack:
        kernels = [module for name, module in sys.modules.items() if "trainloom.ops." in name]
        for module in kernels:
            if hasattr(module, supports_simd.__name__):
                stack.enter_context(patch.object(module, supports_simd.__name__, lambda *_: False))
        yield
