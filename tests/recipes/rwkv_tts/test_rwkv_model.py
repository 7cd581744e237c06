import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from trainloom.engine.data.assets import to_asset
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.learner import Learner
from trainloom.ops.packing import Packing
from trainloom.recipes.rwkv_tts import generate
from trainloom.recipes.rwkv_tts.config import PRESETS, ModelConfig, SamplingConfig
from trainloom.recipes.rwkv_tts.data import Utterance
from trainloom.recipes.rwkv_tts.export import export_rwkv
from trainloom.recipes.rwkv_tts.importers import SYMBOLS
from trainloom.recipes.rwkv_tts.model import Rwkv
from trainloom.recipes.rwkv_tts.recipe import RwkvTts
from trainloom.recipes.rwkv_tts.stepper import Stepper
from trainloom.recipes.rwkv_tts.vocabulary import VOCABULARY, Vocabulary

CPU = torch.device("cpu")


def recipe_of(pace=1.0):
    vocabulary = Vocabulary(40, SYMBOLS, ["one"], pace, 50)
    return RwkvTts(PRESETS["published-128"], {VOCABULARY: to_asset(vocabulary)})


def randomized(config):
    """No weight is zero or one, so that each of them shows in the logits."""
    torch.manual_seed(0)
    model = Rwkv(config, 128, 40).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


def logits_of(model, ids, states=None):
    ids = torch.as_tensor(ids)
    return model(ids, Packing.single(ids), torch.arange(len(ids)), states)


def test_an_export_gives_the_same_logits_in_the_rwkv_package(tmp_path, monkeypatch):
    monkeypatch.setenv("RWKV_V7_ON", "1")
    monkeypatch.setenv("RWKV_JIT_ON", "0")
    from rwkv.model import RWKV

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = False  # it sets them
    recipe, model = recipe_of(), randomized(ModelConfig(128, 3))
    out = export_rwkv(recipe, model, tmp_path / "out")
    table = json.loads((out / "tokens.json").read_bytes())["text"]
    ids = [table[symbol] for symbol in ("<begin>", *"hi, you", "<end>")]
    assert ids == recipe.cues("hi, you", None)[0].tolist()
    ids += np.random.default_rng(0).integers(40, size=60).tolist()
    expected = RWKV(str(out / "model"), "cpu fp32").forward(ids, None, full_output=True)[0]
    torch.testing.assert_close(logits_of(model, ids)[0], expected[:, :41], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("config", [ModelConfig(64, 1), ModelConfig(128, 3, (8, 96, 32, 64))])
def test_a_step_at_a_time_equals_the_whole_sequence(config):
    model, ids = randomized(config), np.array([50, 60, 3, 7, 40, 9, 1])
    expected, states = logits_of(model, ids)[0], logits_of(model, ids[:2])[1]
    stepper, memory = Stepper(model), Stepper.pack_states(states)
    for index in range(2, len(ids)):
        plain, states = logits_of(model, ids[index : index + 1], states)
        kernel = torch.from_numpy(stepper(ids[index : index + 1], memory))
        torch.testing.assert_close(
            (plain[0], kernel[0]), (expected[index],) * 2, atol=2e-4, rtol=1e-4
        )


@pytest.mark.parametrize("kernel", [True, False])
def test_a_batch_generates_what_each_would_alone(kernel, monkeypatch, device):
    def requests():
        prompts = [[45], [46, 47, 3], [48, 5], [49]]
        return [
            generate.Request(np.array(prompt), 8 * index + 3, np.random.default_rng(index))
            for index, prompt in enumerate(prompts)
        ]

    model, config = randomized(ModelConfig(64, 2)), SamplingConfig(1.5, None, 1.0)
    alone = [generate.TokenGenerator(model, config)([sequence])[0] for sequence in requests()]
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.stepper.MAX_KERNEL_WORK", 10**9 * kernel)
    together = generate.TokenGenerator(model.to(device), config)(requests())
    assert [(x.tolist(), end) for x, end in together] == [(x.tolist(), end) for x, end in alone]
    assert {sequence.ended for sequence in alone} == {True, False}
    assert all(
        sequence.ended or len(sequence.tokens) == 8 * index + 3
        for index, sequence in enumerate(alone)
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (SamplingConfig(1, None, 1), [0.15, 0.5, 0.05, 0.3]),
        (SamplingConfig(0.5, None, 1), [0.062, 0.685, 0.007, 0.247]),
        (SamplingConfig(1, 2, 1), [0, 0.625, 0, 0.375]),
        (SamplingConfig(1, 99, 0.81), [0.158, 0.526, 0, 0.316]),
        (SamplingConfig(1, None, 0.01), [0, 1, 0, 0]),
        (SamplingConfig(greedy=True), [0, 1, 0, 0]),
    ],
)
def test_sampling(config, expected):
    logits, rng = np.log(np.float32([0.15, 0.5, 0.05, 0.3])), np.random.default_rng(0)
    counts = np.bincount(
        [generate.sample_token(logits, config, rng) for _ in range(4000)], minlength=4
    )
    assert counts / 4000 == pytest.approx(expected, abs=0.025)
    assert (counts > 0).tolist() == [probability > 0 for probability in expected]


def batch_of(recipe, *pairs):
    split = [Utterance(np.array(tokens), text, "one", None) for text, tokens in pairs]
    rng = np.random.default_rng(0)
    return recipe.collate([recipe.load(split, index, rng, True) for index in range(len(split))])


def test_only_audio_and_its_end_are_predicted():
    batch = batch_of(recipe_of(), ("ab", [5, 6]), ("c", [7]))
    assert batch["ids"].tolist() == [78, 41, 42, 79, 5, 6, 78, 43, 79, 7]
    assert batch["ids"][batch["wanted"]].tolist() == [79, 5, 6, 79, 7]
    assert batch["targets"].tolist() == [5, 6, 40, 7, 40]
    batch = batch_of(recipe_of(pace=None), ("", [5, 6, 7]), ("", [8, 9]))
    assert (batch["ids"][batch["wanted"]].tolist(), batch["targets"].tolist()) == (
        [5, 6, 8],
        [6, 7, 9],
    )


def test_l2wrap_follows_the_loss_scale_and_leaves_the_loss_as_it_is():
    recipe = recipe_of()
    model, batch = recipe.build_model(), batch_of(recipe, ("ab", [5, 6]))
    head = torch.nn.init.normal_(model.head.weight, std=3)
    loss = recipe.loss(model, batch)["tokens"]
    logits = model(batch["ids"], Packing.from_lengths(batch["lengths"], CPU), batch["wanted"])[0]
    plain = F.cross_entropy(logits, batch["targets"], reduction="sum")
    pulled = plain + 1e-4 / 2 * logits.amax(1).square().sum()
    got, expected = (torch.autograd.grad(1024 * objective, head) for objective in (loss, pulled))
    torch.testing.assert_close(got, expected, atol=0.05, rtol=0)
    torch.testing.assert_close(loss, plain)


def test_the_official_groups_and_initial_values():
    recipe = recipe_of()
    learner = Learner(recipe, recipe.build_model, Hardware(CPU), World())
    groups = {name: part for part in learner.optimizers.parts for name in part.names}
    first = {name: groups[name] for name in learner.weights if name.startswith("blocks.1.")}
    assert [name for name in first if first[name].lr != 1e-4] == ["blocks.1.att.w0"]
    assert first["blocks.1.att.w0"].lr == 2e-4
    decayed = [name[9:-7] for name in first if first[name].decay]
    assert decayed == [
        "att.receptance",
        "att.key",
        "att.value",
        "att.output",
        "ffn.key",
        "ffn.value",
    ]
    att = learner.model.blocks[2].att
    got = [
        x.flatten()[index].item()
        for x, index in ((att.w0, 0), (att.w0, -1), (att.a0, 0), (att.x_w, 64))
    ]
    assert got == pytest.approx([-8, 3, -0.69, 1 - 0.5 ** (0.9 * 0.6)])
    assert [att.w1.shape[1], att.v1.shape[1], att.g1.shape[1]] == [32, 32, 64]
    torch.testing.assert_close(att.key.weight @ att.key.weight.T, torch.eye(128) / 100)
