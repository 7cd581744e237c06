"""Matching joints by name, between data sets and between a state and an action."""

import re
from collections.abc import Sequence

from trainloom.robot.space import Channel, RobotLayout


def joint_of(name: str) -> str:
    """shoulder_pan, of action[shoulder_pan.pos], and of an older LeRobot's main_shoulder_pan."""
    label = name.partition("[")[2].removesuffix("]") or name
    return label.lower().removeprefix("main_").removesuffix(".pos")


def has_names(channel: Channel) -> bool:
    """Rather than numbers, or names that repeat."""
    joints = _keys(channel.names)
    return len(set(joints)) == len(joints) and not all(re.fullmatch(r"\d+", x) for _, x in joints)


def order_for(channel: Channel, wanted: Channel) -> list[int] | None:
    """Where `channel` has each value of `wanted`. None if their names do not tell."""
    own, keys = _keys(channel.names), _keys(wanted.names)
    if own == keys:
        return list(range(len(own)))
    if has_names(channel) and sorted(own) == sorted(keys):
        return list(map(own.index, keys))
    return None


def state_of_each_action(layout: RobotLayout) -> list[int | None]:
    """For each of the action's picks, the index of the same joint in the state, if it has one."""
    state, action = layout.state, layout.action
    if not (has_names(state) and has_names(action)):
        by_place = dict(zip(state.places, state.picks, strict=True))
        return [by_place.get(place) for place in action.places]
    by_joint = {joint_of(name): index for index, name in enumerate(state.names)}
    return [by_joint.get(joint_of(action.names[pick])) for pick in action.picks]


def _keys(names: Sequence[str]) -> list[tuple[str, str]]:
    return [(name.partition("[")[0], joint_of(name)) for name in names]
