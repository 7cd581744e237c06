"""Each recipe's training on other hardware: a real device if there is one, and the meta device."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.common import AVX2
from benchmarks.speed.policy_memory import counted_gb
from benchmarks.training_setup import learner_of, meta_learner, steps_of
from tests.recipes.asr.models import FAMILIES, save_random
from trainloom import conformance, override
from trainloom.engine.loader import RankBatch
from trainloom.engine.start.probe import HEADROOM
from trainloom.ops.packing import padding_rows
from trainloom.recipes.pi0.config import PRESETS

aten, SOURCE = torch.ops.aten, str(Path(conformance.__file__).parent)
SYNCHRONISING_OPS = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten._unique2,
}


@pytest.fixture
def steps(recipe, data):
    return lambda flags: steps_of(recipe, data, {"preset": "tiny", **flags})[0]


class TransferLog(TorchDispatchMode):
    """Records which Trainloom functions move data between the host and the meta device."""

    def __init__(self):
        super().__init__()
        self.transfers = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, operation.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        on_meta = any(x.is_meta for x in tensors)
        target = kwargs.get("device") if op is aten._to_copy else None
        if on_meta and target == torch.device("cpu"):
            self.note("reads")
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        if on_meta and op in SYNCHRONISING_OPS:
            self.note("reads")
            return 0
        if (target and target.type == "meta" and not on_meta) or (
            op is aten.lift_fresh and on_meta
        ):
            self.note("uploads")
        elif on_meta and any(x.is_cpu and x.ndim for x in tensors):
            self.note(f"mixes devices in {op}")
        return operation(*args, **kwargs)

    def note(self, what):
        functions = [
            frame.name for frame in traceback.extract_stack() if frame.filename.startswith(SOURCE)
        ]
        self.transfers.add(f"{[name for name in functions if name.isidentifier()][-1]} {what}")


# These two copy without waiting. Alignment search runs on the host, and so must wait once.
EXPECTED = {"move uploads", "upload uploads"}
ALIGNING = {"flow-tts": {"durations reads"}}


def stray_transfers(steps):
    with meta_learner(steps.recipe) as learner:
        work = steps[0]
        with TransferLog() as log:
            learner.update(RankBatch(0, work.micro_batches * 2, work.counts), 1.0)
    return log.transfers - EXPECTED


def test_a_step_has_no_stray_tensor_and_never_waits(recipe, steps):
    assert stray_transfers(steps({"optim.ema_decay": 0.9})) == ALIGNING.get(recipe, set())


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ("asr", {"preset": "quartznet5x5", "batch.size": 2}),
        ("asr", {"preset": "crnn", "batch.size": 2}),
        ("bert", {"model.architecture": "classic", "model.dropout": 0.1, "optim.name": "sgd"}),
        ("pi0", {"model.variant": "pi05", "optim.name": "adamw", "augment.crop": 0.1}),
    ],
)
def test_other_architectures_have_no_stray_tensors(steps, flags):
    assert not stray_transfers(steps(flags | {"hardware.recompute": True}))


@pytest.mark.parametrize("recipe", ["asr"])
@pytest.mark.parametrize("name", ["wav2vec2", "mms", "w2v-bert", "omnilingual"])
def test_pretrained_speech_encoders_have_no_stray_tensors(data, tmp_path, name):
    family, changes = FAMILIES[name]
    save_random(family, tmp_path, **changes)
    assert not stray_transfers(steps_of("asr", data, {"init": str(tmp_path)})[0])


@pytest.mark.parametrize("recipe", ["asr"])
def test_no_gradient_goes_through_a_frozen_stem(data, tmp_path):
    save_random("Wav2Vec2", tmp_path)
    loader, _ = steps_of("asr", data, {"init": str(tmp_path)})
    learner, has_gradient = learner_of(loader.recipe), []
    stem = learner.model.encoder.feature_extractor
    stem.register_forward_hook(lambda _, __, output: has_gradient.append(output.requires_grad))
    learner.accumulate(loader[0])
    assert set(has_gradient) == {False}


@pytest.mark.parametrize("recipe", ["bert"])
@pytest.mark.parametrize(
    ("bug", "finding"),
    [
        (lambda x: x * x.item(), "reads"),
        (lambda x: x * torch.ones(()).to(x.device), "uploads"),
        (lambda x: x[None][torch.zeros(1).long()].sum(), "mixes devices"),
    ],
)
def test_stray_transfers_are_detected(steps, bug, finding):
    batches = steps({})
    loss = batches.recipe.loss
    batches.recipe.loss = lambda *args: {name: bug(x) for name, x in loss(*args).items()}
    assert finding in " ".join(stray_transfers(batches))


@pytest.mark.parametrize("recipe", ["asr", "flow-tts", "rwkv-tts"])
def test_layers_meet_only_round_sizes(steps):
    """oneDNN keeps a kernel for each shape, so memory would grow with the run."""
    batches, sizes = steps({}), set()
    learner = learner_of(batches.recipe)
    for module in learner.model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, args: sizes.add(len(args[0])))
    for step in range(4):
        learner.accumulate(batches[step])
    assert {padding_rows(size) for size in sizes} == {0}


def losses(steps, device, **hardware):
    batches = steps({f"hardware.{k}": x for k, x in {"device": device.type, **hardware}.items()})
    learner = learner_of(batches.recipe)
    return [learner.update(batches[step], 0.1).values[:-2].sum().item() for step in range(4)]


def test_recomputing_changes_nothing(steps, device):
    again, once = (losses(steps, device, recompute=x, deterministic=True) for x in (True, False))
    assert again == once


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_the_cpu_in_fp32(steps, device, precision):
    """From the same weights, since training magnifies rounding and fp16 may skip an update."""
    batches = steps({"hardware.device": "cpu", "hardware.precision": "fp32"})
    exact = learner_of(batches.recipe)
    half = learner_of(
        steps({"hardware.device": device.type, "hardware.precision": precision}).recipe
    )
    for step in range(3):  # fresh weights are zero in places
        exact.update(batches[step], 0.1)
        assert half.update(batches[step], 0.1).values[:-2].isfinite().all()
    half.model.load_state_dict(exact.model.state_dict())
    half.loss_scale.fill_(1)

    def loss_and_gradient(learner):
        learner.model.eval()  # the statistics of a tiny batch magnify rounding too
        loss = learner.accumulate(batches[3]).sum().item()
        return loss, torch.cat([grad.flatten() for grad in learner.take_gradients()]).cpu()

    (expected_loss, expected), (loss, gradient) = map(loss_and_gradient, (exact, half))
    assert loss == pytest.approx(expected_loss, rel=0.05)
    assert torch.cosine_similarity(gradient, expected, 0) > 0.95


@pytest.mark.full
def test_compiled_equals_eager_and_soon_stops_compiling(steps, device):
    torch.compiler.reset()
    batches = steps({"hardware.device": device.type, "hardware.precision": "fp32"})
    eager = learner_of(batches.recipe)
    expected = [eager.update(batches[step], 0.01).values[:-2].sum().item() for step in range(10)]
    batches.recipe.config = override(batches.recipe.config, {"hardware.compile": True})
    learner = learner_of(batches.recipe)
    for step, loss in enumerate(expected):
        with torch.compiler.set_stance("default" if step < 6 else "fail_on_recompile"):
            actual = learner.update(batches[step], 0.01).values[:-2].sum().item()
        assert actual == pytest.approx(loss, rel=1e-2)
    batch = learner.hardware.move(batches[0].micro_batches[0].batch)
    with torch.compiler.set_stance("fail_on_recompile"), learner.evaluating(), torch.no_grad():
        learner.objective(batch)


@pytest.mark.full
def test_the_preset_for_a_card_of_24_gb_fits_one():
    peak_gb, resting_gb = counted_gb(PRESETS["pi05-24gb"].batch.micro_size)
    bf16_weights_gb = 6.7
    assert bf16_weights_gb < resting_gb < peak_gb < HEADROOM * 24


@pytest.mark.full
def test_resuming_is_exact_in_deterministic_mode(steps, device, tmp_path):
    recipe = steps({"hardware.device": device.type}).recipe
    conformance.resumed_equals_unbroken(type(recipe), recipe.config, tmp_path)


@pytest.mark.full
@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="not x86")
def test_kernels_equal_their_references_without_avx512():
    check = "import torch; assert torch.backends.cpu.get_cpu_capability() == 'AVX2'"
    for words in (["-c", check], ["-m", "pytest", "-q", "-m", "not full", "tests/ops"]):
        capped = {"env": os.environ | AVX2, "cwd": Path(__file__).parent.parent}
        subprocess.run([sys.executable, *words], check=True, **capped)
