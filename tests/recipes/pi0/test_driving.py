"""Limits, named joints, real-time chunking, and the baselines of `eval`."""

import json

import numpy as np
import pytest

import trainloom
from tests.robots import TOP, load_frames
from tests.support import RecordingReporter, train
from trainloom import TrainloomError
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model
from trainloom.robot.simulators import open_simulator
from trainloom.tasks.rollout import rollout

STATE = np.array([1.0, 9, 22, 30])
SEEN = {TOP: np.zeros((8, 8, 3), np.uint8), "prompt": "wave"}


@pytest.fixture
def act(policy):
    loaded = load_model(str(policy), {}, Reporter()).policy(reporter := RecordingReporter())

    def run(seed=0, **fields):
        return loaded.act(SEEN | fields, np.random.default_rng(seed))

    run.reporter = reporter
    return run


def test_joints_may_come_by_name_in_any_order(act):
    named = {f"j{joint}": STATE[joint] for joint in (2, 0, 3, 1)}
    expected = act(state=STATE)
    for fields in (named, {"state": named}, {"state": [*named.values()], "state_names": [*named]}):
        np.testing.assert_array_equal(act(**fields), expected)
    with pytest.raises(TrainloomError, match="no j1"):
        act(j0=1, j2=1, j3=1)
    with pytest.raises(TrainloomError, match="not the policy's"):
        act(state=STATE, state_names=[*"abcd"])


def test_actions_stay_in_range_and_an_odd_joint_is_named_once(act, arm):
    act(state=STATE)
    assert not act.reporter.text
    recorded = load_frames(arm).states_and_actions()[1]
    for _ in range(2):  # the first three actions are deltas, so they would follow the state
        actions = act(state=STATE * [1, 57, 1, 1])
    assert actions[:, 1] == pytest.approx(recorded[:, 1].max() + 0.05 * np.ptp(recorded[:, 1]))
    (warning,) = act.reporter.text.splitlines()
    assert "state[j1] is 513" in warning


def test_a_chunk_joins_the_one_that_is_playing(act):
    playing = act(state=STATE)[1:]
    free, guided = act(1, state=STATE), act(1, state=STATE, remaining_actions=playing, delay=2)
    np.testing.assert_allclose(guided[:2], playing[:2], atol=0.05)
    assert np.abs(free[:2] - playing[:2]).max() > 0.5
    assert 0 < np.abs(guided[2] - playing[2]).sum() < np.abs(free[2] - playing[2]).sum()
    with pytest.raises(TrainloomError, match="rows of 4"):
        act(state=STATE, remaining_actions=playing[:, :2])


@pytest.mark.parametrize("delay", [0, 2, 3])
def test_a_late_chunk_is_played_from_where_the_robot_then_is(delay):
    """Each action holds the step that it is meant for, and the step that it was asked at."""
    simulator, played, requests = open_simulator("blocks"), [], []
    simulator.step = lambda action: played.append(action.tolist())

    class Clock:
        def act(self, observation, rng):
            requests.append(observation.get("remaining_actions"))
            return np.array([[len(played) + step, len(played), 0] for step in range(6)], float)

    found = rollout(Clock(), simulator, 1, Reporter(), delay=delay).record
    steps = range(simulator.max_steps)
    assert played == [[step, max(step - delay, 0) // 3 * 3, 0] for step in steps]
    assert requests[1] is None if not delay else requests[1][:, 0].tolist() == [3, 4, 5]
    assert (found["jump"], found["step_change"]) == pytest.approx((4 / 3, 1 / 3))


def test_eval_catches_a_policy_that_ignores_its_cameras(policy, arm, cli, tmp_path):
    model = trainloom.load(policy)
    seeing = trainloom.evaluate(model, arm)
    assert seeing["baselines"]["shuffled pictures"]["action_error"] != seeing["action_error"]
    model.module.vision.patches.weight.data.zero_()
    blind = trainloom.evaluate(model, arm)
    assert blind["baselines"]["shuffled pictures"]["action_error"] == pytest.approx(
        blind["action_error"]
    )
    untrained = train("pi0", arm, tmp_path, 1)
    assert "seems to ignore its cameras" in cli("eval", untrained, arm)[0]


def test_holding_still_repeats_the_state(policy, arm, cli):
    states, actions = (x.reshape(3, -1, 4) for x in load_frames(arm).states_and_actions())
    spread = trainloom.load(policy).recipe.robots["arm"].action.spread
    later = np.concatenate([actions[:, step:] for step in range(4)], 1)
    held = np.concatenate([states[:, : 8 - step] for step in range(4)], 1)
    errors = np.minimum(np.abs(later - held).mean((0, 1)), np.abs(later).mean((0, 1))) / spread
    found = json.loads(cli("eval", policy, arm, "--json")[0])["baselines"]["holding still"]
    assert found["action_error"] == pytest.approx(errors.mean())
