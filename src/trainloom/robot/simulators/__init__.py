"""Simulated robots with scripted experts, for recording data and evaluating policies."""

from collections.abc import Sequence

from trainloom.errors import TrainloomError, suggest
from trainloom.robot.simulators.base import Simulator
from trainloom.robot.simulators.blocks import Blocks
from trainloom.robot.simulators.metaworld import TASKS, MetaWorld

NAMES = (Blocks.robot, MetaWorld.robot)


def open_simulator(name: str) -> Simulator:
    """`blocks`, `metaworld`, or the latter with its tasks, as in `metaworld:reach,push`."""
    robot, _, tasks = name.partition(":")
    if robot == MetaWorld.robot:
        return MetaWorld(tasks.split(",") if tasks else TASKS)
    if name != Blocks.robot:
        raise TrainloomError(f"There is no environment {name}. {suggest(name, NAMES)}")
    return Blocks()


def simulator_for(robot: str, tasks: Sequence[str]) -> Simulator:
    """The robot's simulator, set up for the tasks that have these instructions."""
    if robot == MetaWorld.robot:
        return MetaWorld([task.replace(" ", "-") for task in tasks] or TASKS)
    return open_simulator(robot)
