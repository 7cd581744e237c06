"""A policy in open loop: errors in the robot's units, and plots."""

import functools
import importlib.util
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings
from trainloom.errors import import_optional
from trainloom.recipes.pi0.data import sets_of
from trainloom.robot.episodes import Frames
from trainloom.robot.scaling import Robot

PLOTTED, ACROSS = 3, 4  # episodes, and panels in a row


class Record(NamedTuple):
    loss: np.ndarray
    errors: np.ndarray  # of each dimension, scaled, and summed over the chunk
    counts: np.ndarray
    first: np.ndarray  # the chunk's first action, scaled


def explain(robots: Mapping[str, Robot], records: Sequence[Record], split: Split) -> Findings:
    ((frames, _),) = sets_of(split)
    robot, found = robots[frames.meta.robot], Findings()
    channel = robot.layout.action
    _, errors, counts, _ = (np.array(own) for own in zip(*records, strict=True))
    scaled = errors.sum(0)[channel.places] / counts.sum(0)[channel.places]
    rows = [
        {"name": channel.names[pick], "error": float(own * spread), "spread": spread}
        for pick, own, spread in zip(channel.picks, scaled, robot.action.spread, strict=True)
    ]
    rows.sort(key=lambda row: -row["error"] / row["spread"])  # type: ignore[operator]
    line = "{name}: {error:.3g}, where the spread is {spread:.3g}"
    found.add("dimensions", "Mean error in the robot's units, worst first", rows, line)
    for at, episode in enumerate(frames.episodes[:PLOTTED]):
        own = records[frames.starts[at] :]
        found.files[f"episode-{episode.index}.png"] = functools.partial(
            _plot, robot, frames, at, own
        )
    return found


def first_episode(
    robots: Mapping[str, Robot], records: Sequence[Record], split: Split
) -> dict[str, bytes]:
    """A validation's plot, where matplotlib is installed."""
    if not importlib.util.find_spec("matplotlib"):
        return {}
    frames, chosen = next(pair for pair in sets_of(split) if pair[1].any())
    episode = int(frames.starts.searchsorted(chosen.argmax()))
    return {"actions.png": _plot(robots[frames.meta.robot], frames, episode, records)}


def _plot(robot: Robot, frames: Frames, episode: int, records: Sequence[Record]) -> bytes:
    """The `records` start with those of this episode."""
    channel, rows = robot.layout.action, np.arange(*frames.starts[episode : episode + 2])
    first = np.array([record.first for record in records[: len(rows)]])
    predicted = robot.own_actions(first[:, channel.places], frames.vectors()[0][rows])
    across = min(ACROSS, len(channel.picks))
    down = -(-len(channel.picks) // across)
    figure = import_optional("matplotlib.figure", "Plotting").Figure(
        (max(3.2 * across, 7), 1.8 * down + 1.2), layout="constrained"
    )
    seconds, recorded = (rows - rows[0]) / frames.meta.info.fps, frames.vectors()[1][rows]
    for at, pick in enumerate(channel.picks):
        panel = figure.add_subplot(down, across, at + 1)
        lines = panel.plot(seconds, predicted[:, at], "C1", seconds, recorded[:, pick], "k", lw=1)
        panel.set_title(channel.names[pick], size=9, parse_math=False)
    title = f"Episode {frames.episodes[episode].index}: {frames.task(rows[0])}"
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("seconds", size=9)
    figure.legend(lines, ["predicted", "recorded"], loc="outside lower right", ncols=2)
    figure.savefig(out := io.BytesIO(), format="png")
    return out.getvalue()
