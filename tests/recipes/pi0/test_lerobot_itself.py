"""Round trips of data sets and policies through the real lerobot."""

import json

import numpy as np
import pytest

import trainloom
from benchmarks.common import lerobot
from tests.robots import TOP, WRIST, load_frames
from tests.support import train
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model
from trainloom.recipes.pi0 import export
from trainloom.robot.observation import Observation

GEMMA = {"depth": 2, "num_heads": 8, "num_kv_heads": 1, "head_dim": 16}
SIZES = {
    "gemma_2b": {**GEMMA, "width": 32, "mlp_dim": 32},
    "gemma_300m": {**GEMMA, "width": 64, "mlp_dim": 64},
    "vision": {
        **dict.fromkeys(("hidden_size", "intermediate_size", "projection_dim"), 32),
        **{"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8},
    },
}


def test_an_export_for_the_plugin_holds_the_whole_policy(policy, tmp_path):
    out = trainloom.export(policy, "lerobot-plugin", tmp_path / "out")
    observation = {TOP: np.zeros((8, 8, 3), np.uint8), "state": [1, 9, 22, 30], "prompt": "wave"}
    ours, theirs = (trainloom.load(x).act(observation) for x in (policy, out / "trainloom"))
    np.testing.assert_array_equal(ours, theirs)


def test_a_size_that_lerobot_cannot_build_is_refused(policy, tmp_path, cli):
    words = "export", policy, "--format", "lerobot", "--out", tmp_path / "out"
    assert "only the published sizes" in cli(*words, status=2)[1]


@pytest.mark.full
def test_lerobot_reads_our_episodes_and_we_read_its_av1(episodes, tmp_path):
    dataset, reference = load_frames(episodes, vision__size=64), lerobot("read", episodes, 40)
    assert (reference["task"], reference["action"]) == (
        dataset.task(40),
        dataset.states_and_actions()[1][40].tolist(),
    )
    (image,) = dataset.images(dataset[40]).values()
    assert reference["colour"] == pytest.approx(image.mean((0, 1)), abs=0.01)

    assert lerobot("write", tmp_path / "set", 3, 12, 64, 64) == 36
    for cache_gb in (0, 1):
        frames = load_frames(tmp_path / "set", dataset__cache_gb=cache_gb, dataset__episodes="1:3")
        assert len(frames) == 24
        for row, (episode, _, shade) in enumerate(frames.states_and_actions()[1]):
            assert frames.task(row) == f"task {episode % 2:.0f}"
            assert frames.images(frames[row])[TOP][3, 3, 0] == pytest.approx(shade, abs=4)


@pytest.mark.full
@pytest.mark.parametrize(("variant", "scaling"), [("pi0", "mean-std"), ("pi05", "quantiles")])
def test_an_export_acts_alike_in_robot_units(arm, tmp_path, cli, monkeypatch, variant, scaling):
    monkeypatch.setattr(export, "has_published_sizes", lambda config: True)
    flags = f"--model.variant {variant} --space.scaling {scaling} --space.delta 0:3"
    flags += " --prompt.words 257152 --model.heads 8 --optim.lr 0.02"
    run = train("pi0", arm, tmp_path / "run", 10, *flags.split())
    cli("export", run, "--format", "lerobot", "--out", tmp_path / "out")
    rng = np.random.default_rng(0)
    images = {name: rng.integers(256, size=(16, 16, 3), dtype=np.uint8) for name in (TOP, WRIST)}
    observation = Observation(images, np.float32([1, 9, 22, 30]), "در را ببند")
    noise = rng.standard_normal((4, 32), np.float32)
    inputs = observation._asdict() | {"noise": noise, "sizes": SIZES}
    (file := tmp_path / "given.json").write_text(json.dumps(inputs, default=np.ndarray.tolist))
    policy = load_model(str(run), {"hardware.device": "cpu"}, Reporter()).policy(Reporter())
    expected = np.array(lerobot("act", tmp_path / "out", file))
    assert expected == pytest.approx(policy.denoise(observation, noise[:, :4]), abs=2e-3)
    again = "--init", tmp_path / "out", "--preset", "tiny", "--steps", 1, *flags.split()
    cli("train", "pi0", arm, "--out", tmp_path / "again", *again)
