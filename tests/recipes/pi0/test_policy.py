"""Fine-tuning a policy, and judging it."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.processes import Command
from tests.robots import TOP, configure, make_arm
from tests.support import distance, train
from trainloom.engine.optim.module_paths import freeze
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import open_model
from trainloom.errors import TrainloomError
from trainloom.recipes.loading import load_model
from trainloom.recipes.pi0 import augment
from trainloom.recipes.pi0.config import AugmentConfig
from trainloom.recipes.pi0.prompts import Prompter, train_tokenizer
from trainloom.robot.observation import Observation
from trainloom.robot.simulators import Blocks
from trainloom.robot.simulators.blocks import COLOURS, TRAYS
from trainloom.robot.video import frame_times
from trainloom.tasks.rollout import rollout, wilson_interval

LORA = "--model.lora", 2, "--model.frozen-bf16"


def test_lora_holds_the_backbone_in_bf16_and_saves_it_once(arm, policy, tmp_path):
    run = tmp_path / "run"
    for steps in (2, 4):
        train("pi0", arm, run, steps, "--init", policy, *LORA, "--checkpoint.every-steps", 1)
    frozen = list(run.glob("checkpoints/*/frozen-*"))
    assert len(frozen) > 1
    assert len({path.stat().st_ino for path in frozen}) == 1
    before, after = (open_model(x, Reporter()).weights() for x in (policy, frozen[-1].parent))
    for name, weight in before.items():
        if name.startswith("expert."):
            assert after[name].dtype == torch.float32
        else:
            assert torch.equal(after[name], weight.bfloat16())
    assert after["language.blocks.0.q.lora.up"].any()


def test_a_frozen_backbone_has_no_backward_pass(policy):
    recipe, model, hardware = load_model(str(policy), {}, Reporter())
    batch = hardware.move(
        recipe.collate_observations(["arm"], [Observation({}, np.zeros(4, np.float32), "wave")])
    )
    assert recipe.prefix(model, batch).kv_cache[0][0].requires_grad
    freeze(model, ["vision", "language"])
    assert not any(x.requires_grad for pair in recipe.prefix(model, batch).kv_cache for x in pair)


@pytest.mark.full
@pytest.mark.parametrize("more", [(), LORA], ids=["whole", "lora"])
@pytest.mark.parametrize("layout", ["", "--hardware.shard --hardware.recompute"])
def test_two_ranks_equal_one(arm, policy, tmp_path, layout, more):
    flags = "--init", policy, "--optim.name", "sgd", "--hardware.precision", "fp32", *more
    single = train("pi0", arm, tmp_path / "whole", 6, *flags)
    words = "pi0", arm, "--out", tmp_path / "run", *flags, "--preset tiny --steps 6 --processes 2"
    Command(*words, layout, fault="0 step 3 SIGTERM").finish(75)
    Command(*words, layout).finish()
    assert distance(tmp_path / "run", single) < (1e-3 if more else 1e-5)


@pytest.mark.full
def test_a_rank_without_images_keeps_step_when_sharded(arm, tmp_path, cli):
    words = "pi0", arm, make_arm(tmp_path / "blind", "crane", 3, ()), "--preset", "tiny"
    words += "--optim.name", "sgd", "--hardware.precision", "fp32", "--batch.size", 2, "--steps", 8
    cli("train", *words, "--out", tmp_path / "whole")
    Command(*words, "--out", tmp_path / "run", "--processes 2 --hardware.shard").finish()
    assert distance(tmp_path / "run", tmp_path / "whole") < 1e-5


def test_what_is_frozen_may_have_a_learning_rate_and_survives_averaging(arm, tmp_path, cli):
    flags = "--freeze", "language", "--optim.lr-by-module", "language=1"
    run = train("pi0", arm, tmp_path / "run", 2, *flags, "--checkpoint.every-steps", 1)
    cli("average", run, "--out", tmp_path / "mean")
    folders = *sorted(run.glob("checkpoints/step-*")), tmp_path / "mean"
    *checkpoints, mean = (open_model(folder, Reporter()).weights() for folder in folders)
    for name, weight in mean.items():
        torch.testing.assert_close(
            weight, sum(weights[name] for weights in checkpoints) / len(checkpoints)
        )


def test_a_prompt_that_some_state_makes_too_long_is_refused_beforehand():
    config = configure("none", model__variant="pi05", prompt__words=1024, prompt__length=60)
    prompter = Prompter(config, train_tokenizer(config, ["wave"]))
    assert len(prompter.tokens("wave", np.ones(32))) < 60
    with pytest.raises(TrainloomError, match="more than 60 tokens"):
        prompter.check_lengths(["wave"], 32)


def test_eval_reads_only_the_cameras_that_were_learnt(tmp_path, cli):
    shutil.rmtree(make_arm(arm := tmp_path / "arm", cameras=[TOP]) / "videos")
    run = train("pi0", arm, tmp_path / "run", 1, "--dataset.cameras", "none")
    assert json.loads(cli("eval", run, arm, "--json")[0])["count"] == 24


def test_eval_refuses_other_cameras(policy, tmp_path, cli):
    info = make_arm(tmp_path / "arm", cameras=[TOP]) / "meta/info.json"
    info.write_bytes(info.read_bytes().replace(b"images.top", b"images.side"))
    assert "none of the model's cameras" in cli("eval", policy, tmp_path / "arm", status=2)[1]


def test_augmentation_leaves_a_wrist_in_place():
    config, rng = AugmentConfig(0.2, 10), np.random.default_rng(0)
    images = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8)
    draws = torch.tensor(
        [augment.sample_params(config, name, rng) for name in ("top", "left_wrist")]
    ).float()
    moved = augment.preprocess(images, config, draws) - (images / 127.5 - 1)
    assert moved[1].abs().max() < 1e-4 < 0.5 < moved[0].abs().max()


def test_eval_gives_errors_in_the_robots_units_and_plots(arm, policy, tmp_path, cli):
    scores = json.loads(cli("eval", policy, arm, "--json", "--out", tmp_path / "plots")[0])
    scaled = [row["error"] / row["spread"] for row in scores["dimensions"]]
    assert scores["count"] == 24
    assert np.mean(scaled) == pytest.approx(scores["action_error"], rel=1e-4)
    assert Image.open(tmp_path / "plots/episode-2.png").width > 600


class PromptedExpert:
    """The scripted expert, for the block and tray that the prompt names."""

    def __init__(self, simulator):
        self.simulator = simulator

    def act(self, observation, rng):
        instructed = Blocks()
        vars(instructed).update(vars(self.simulator))
        instructed.target_block = [colour in observation["prompt"] for colour in COLOURS].index(
            True
        )
        (instructed.target_tray,) = (tray for tray in TRAYS if tray in observation["prompt"])
        return instructed.expert()[None]


def test_rollout_counts_successes_and_shuffling_leaves_chance(episodes, tmp_path, cli):
    run = train("pi0", episodes, tmp_path / "run", 2)
    flags = "--episodes", 1, "--video", tmp_path / "a.mp4", "--flow.steps", 1, "--json"
    assert json.loads(cli("rollout", run, *flags)[0])["success_rate"] == 0
    assert len(frame_times(tmp_path / "a.mp4")[0]) > 5
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Success in blocks: 0.0%", "<video", "actions.png"))
    expert = PromptedExpert(simulator := Blocks())
    rates = [
        rollout(expert, simulator, 60, Reporter(), shuffle=shuffle).record["success_rate"]
        for shuffle in (False, True)
    ]
    assert rates[0] == 1
    assert 0 < rates[1] < 0.2


def test_the_interval_is_wilsons():
    assert wilson_interval(80, 100) == pytest.approx((0.7112, 0.8666), abs=1e-4)
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_a_real_robot_has_no_simulator(policy, cli):
    assert "trainloom serve" in cli("rollout", policy, status=2)[1]
    assert "has not learnt blocks" in cli("rollout", policy, "--env", "blocks", status=2)[1]
