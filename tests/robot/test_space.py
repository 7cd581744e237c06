"""The unified space, and the scaling of each robot."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robots import FRAMES, TOP, configure, make_arm
from tests.support import RecordingReporter
from trainloom.engine.data.prepare import prepare
from trainloom.errors import TrainloomError
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.scaling import MAX_NORMALIZED, fit_scale

SPACE = {
    "parts": {"right": 4, "left": 3, "grip": 1},
    "action": {"arm": {"left": "0:3", "grip": "hand"}, "crane": {"right": "action[1:3]"}},
    "state": {"crane": {"right": "1:3", "left": "0"}},
}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    arm = make_arm(root / "arm")
    hand = {"hand": {"start": 3, "end": 4}}
    (arm / "meta/modality.json").write_text(json.dumps({"state": hand, "action": hand}))
    return arm, make_arm(root / "crane", "crane", 3, [TOP])


def load_examples(*folders, **flags):
    config = configure(*folders, validation__share=0, **flags)
    reporter = RecordingReporter()
    data = prepare(Pi0Recipe, config, reporter)
    recipe = Pi0Recipe(config, Pi0Recipe.fit(config, data.train, reporter))
    split = data.encoded(Pi0Recipe, config, recipe.assets, reporter).train
    items = [
        recipe.load(split, index, np.random.default_rng(index), True) for index in range(len(split))
    ]
    return recipe, split, items


def test_each_robot_goes_to_its_parts_and_the_rest_is_masked(sets):
    recipe, _, items = load_examples(*sets, space=SPACE)
    batch = recipe.collate([items[0], items[-2]])
    assert [row.nonzero().ravel().tolist() for row in batch["dim_mask"]] == [[4, 5, 6, 7], [0, 1]]
    assert batch["state"][1].nonzero().ravel().tolist() == [0, 1, 4]
    assert batch["loss_mask"].sum((1, 2)).tolist() == [4 * 4, 2 * 2]
    assert len(batch["images"]) == 3
    for robot_items in (items[: 3 * FRAMES], items[3 * FRAMES :]):
        robot_batch = recipe.collate(robot_items)
        first_actions = robot_batch["actions"][:, 0, robot_batch["dim_mask"][0] > 0].numpy()
        assert first_actions.mean(0) == pytest.approx(0, abs=1e-5)
        assert first_actions.std(0) == pytest.approx(1, abs=1e-4)
    model = recipe.build_model()
    loss = recipe.loss(model, batch)["flow"]
    batch["actions"] += 9 * (1 - batch["loss_mask"])  # a fresh model's velocity is zero
    assert recipe.loss(model, batch)["flow"] == loss


@pytest.mark.parametrize("scaling", ["mean-std", "quantiles"])
def test_delta_actions_have_separate_statistics_and_round_trip(sets, scaling):
    recipe, split, items = load_examples(
        sets[0], space=SPACE | {"delta": "left", "scaling": scaling}
    )
    robot, (states, actions) = recipe.robots["arm"], split.sets[0].states_and_actions()
    assert np.abs(robot.action.centre[:3]).max() < 4 < robot.action.centre[3]
    restored = robot.unnormalize_actions(
        recipe.collate(items)["actions"][2, :, 4:8].numpy(), states[2]
    )
    assert restored == pytest.approx(actions[2:6], abs=1e-4)


@pytest.mark.full
def test_a_wide_space_needs_a_choice_which_names_what_is_lost(tmp_path, cli):
    wide = make_arm(tmp_path / "wide", width=34, cameras=())
    args = "train", "pi0", wide, "--preset", "tiny", "--steps", 1, "--out"
    assert "--model.dimensions 34" in cli(*args, tmp_path / "a", status=2)[1]
    output = cli(*args, tmp_path / "a", "--space.keep", "0:30,32:34")[1]
    assert "action[j30], action[j31]." in output
    cli(*args, tmp_path / "b", "--init", tmp_path / "a", "--model.dimensions", 34)


def test_a_weighted_mixture_trains_and_exports_one_robot(sets, tmp_path, cli):
    (file := tmp_path / "space.yaml").write_text(json.dumps({"space": SPACE}))
    args = "train", "pi0", *sets, "--out", tmp_path / "run", "--preset", "tiny", "--steps", 2
    for _ in range(2):
        cli(*args, "--config", file, "--weights", "3,1")
    cli("eval", tmp_path / "run", sets[1])
    export = "export", tmp_path / "run", "--format", "transformers", "--out", tmp_path / "out"
    assert "arm, crane with --robot" in cli(*export, status=2)[1]
    cli(*export, "--robot", "crane")
    assert json.loads((tmp_path / "out/robot.json").read_bytes())["actions"][0] == "action[j1]"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"action": {"crane": {"grip": "0"}}}, "arm, which space.action lacks"),
        ({"action": {"arm": {"lefty": "0"}}}, "Did you mean left"),
        ({"action": {"arm": {"grip": "0:2"}}}, "Widen the part"),
        ({"action": {"arm": {"left": "2:5"}}}, "not within the 4 values"),
        ({"action": {"arm": {"left": "0:3", "grip": "2"}}}, "in two parts"),
        ({"action": {"arm": {"left": "hnad"}}}, "Did you mean hand"),
        ({"action": {"arm": {"left": "action[0:3]"}}}, "gives the answer away"),
        ({"state": {"arm": {"grip": "3"}}, "delta": "left"}, "no state to be a change from"),
        ({"keep": "7:9"}, "not in the space"),
    ],
)
def test_an_invalid_space_is_refused(sets, change, why):
    with pytest.raises(TrainloomError, match=why):
        load_examples(sets[0], space=SPACE | change)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(["mean-std", "quantiles"]))
def test_no_dimension_explodes(seed, scaling):
    rng = np.random.default_rng(seed)
    values = rng.normal(5, [1, 2, 1e-9, 0, 0], (2000, 5))
    values[0, 4] += rng.uniform(1, 100)  # a gripper that closes once
    scale = fit_scale(values, scaling)
    perturbed = values + 1e-4
    assert np.abs((perturbed - scale.centre) / scale.spread).max() < MAX_NORMALIZED + 0.1
    assert scale.spread[0] < 3


def test_the_example_space_trains_two_robots(tmp_path, cli):
    gr1 = make_arm(tmp_path / "gr1", "GR1ArmsOnly", 44, [TOP])
    spans = {"left_arm": (0, 7), "left_hand": (7, 13), "neck": (19, 22), "waist": (41, 44)}
    spans |= {"right_arm": (22, 29), "right_hand": (29, 35)}
    named = {name: {"start": start, "end": end} for name, (start, end) in spans.items()}
    (gr1 / "meta/modality.json").write_text(json.dumps({"state": named, "action": named}))
    reachy, run = make_arm(tmp_path / "reachy", "reachy2", 19, ()), tmp_path / "run"
    example = Path(__file__).parents[2] / "examples/unified-37.yaml"
    flags = "--config", example, "--preset", "tiny", "--steps", 1
    cli("train", "pi0", gr1, reachy, "--out", run, *flags)
    robots = json.loads((run / "model/robots.json").read_bytes())
    action_dims = robots["reachy2"]["layout"]["action"]["places"]
    assert action_dims == [*range(7), 14, *range(7, 14), 15, 28, 29, 30]
    assert robots["GR1ArmsOnly"]["layout"]["action"]["places"][-3:] == [31, 32, 33]


def test_memory_is_probed_with_the_most_cameras(sets):
    recipe, split, items = load_examples(*reversed(sets))
    assert len(items[recipe.largest(split)].observation.images) == 2
