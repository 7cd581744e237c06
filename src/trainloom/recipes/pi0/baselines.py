"""The error of a robot that holds still."""

from collections.abc import Mapping

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.recipes.pi0.data import frame_sets
from trainloom.robot.joints import state_of_each_action
from trainloom.robot.scaling import Robot


def holding_still_error(robots: Mapping[str, Robot], split: Split, horizon: int) -> float:
    """As `action_error`. A position is held by repeating the state, and a speed by zero.

    Nothing says which an action is, so each counts as whichever gives the lower error.
    """
    total, count = 0.0, 0
    for frames, chosen in frame_sets(split):
        if not len(rows := np.flatnonzero(chosen)):
            continue
        robot, (states, actions) = robots[frames.meta.robot], frames.states_and_actions()
        ends = frames.starts[frames.starts.searchsorted(rows, side="right")]
        joints = state_of_each_action(robot.layout)
        held = np.stack([states[rows, x] if x is not None else 0 * rows for x in joints], 1)
        errors = np.zeros((2, len(joints)))
        for step in range(horizon):
            within = rows + step < ends
            recorded = actions[rows[within] + step][:, robot.layout.action.picks]
            errors += [np.abs(recorded - held[within]).sum(0), np.abs(recorded).sum(0)]
            count += recorded.size
        total += (errors.min(0) / robot.action.spread).sum()
    return total / count
