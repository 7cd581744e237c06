"""Open-loop evaluation of a policy: errors in the robot's units, and plots."""

import functools
import importlib.util
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings
from trainloom.errors import import_optional
from trainloom.recipes.pi0.data import frame_sets
from trainloom.robot.episodes import Frames
from trainloom.robot.scaling import Robot

MAX_PLOTTED_EPISODES = 3
MAX_PLOT_COLUMNS = 4
IGNORES_CAMERAS = 1.05  # the error with shuffled pictures is below this many times the true one


class Record(NamedTuple):
    """The evaluation result of one frame."""

    loss: np.ndarray
    errors: np.ndarray  # [dimensions]: normalised absolute error, summed over the chunk
    counts: np.ndarray  # [dimensions]: steps in that sum
    first_action: np.ndarray  # of the sampled chunk, normalised
    shuffled_error: np.ndarray | None = None  # the sum of `errors`, with another frame's pictures


def explain(robots: Mapping[str, Robot], records: Sequence[Record], split: Split) -> Findings:
    ((frames, chosen),) = frame_sets(split)
    robot = robots[frames.meta.robot]
    findings = Findings()
    channel = robot.layout.action
    errors, counts = np.array([x.errors for x in records]), np.array([x.counts for x in records])
    shuffled = [float(x.shuffled_error) for x in records if x.shuffled_error is not None]
    if shuffled and sum(shuffled) < IGNORES_CAMERAS * errors.sum():
        findings.facts["warning"] = (
            "The policy does as well with the wrong pictures, so it seems to ignore its cameras. "
            "Vary where the objects start, or train for longer."
        )
    normalized = errors.sum(0)[channel.places] / counts.sum(0)[channel.places]
    rows = [
        {"name": channel.names[pick], "error": float(error * spread), "spread": spread}
        for pick, error, spread in zip(channel.picks, normalized, robot.action.spread, strict=True)
    ]
    rows.sort(key=lambda row: -row["error"] / row["spread"])  # type: ignore[operator]
    line = "{name}: {error:.3g}, where the spread is {spread:.3g}"
    findings.add("dimensions", "Mean error in the robot's units, worst first", rows, line)
    for index, episode in enumerate(frames.episodes[:MAX_PLOTTED_EPISODES]):
        findings.files[f"episode-{episode.index}.png"] = functools.partial(
            _plot_episode, robot, frames, chosen, index, records
        )
    return findings


def plot_first_episode(
    robots: Mapping[str, Robot], records: Sequence[Record], split: Split
) -> dict[str, bytes]:
    """The plot that a validation saves, if matplotlib is installed."""
    if not importlib.util.find_spec("matplotlib"):
        return {}
    frames, chosen = next(pair for pair in frame_sets(split) if pair[1].any())
    episode = frames[int(chosen.argmax())].episode
    return {
        "actions.png": _plot_episode(robots[frames.meta.robot], frames, chosen, episode, records)
    }


def _plot_episode(
    robot: Robot, frames: Frames, chosen: np.ndarray, episode: int, records: Sequence[Record]
) -> bytes:
    """A PNG of predicted and recorded actions. `records` start with the `chosen` frames."""
    channel = robot.layout.action
    all_rows = np.flatnonzero(chosen)
    own = slice(*all_rows.searchsorted(frames.starts[episode : episode + 2]).tolist())
    rows, first_actions = all_rows[own], np.array([x.first_action for x in records[own]])
    predicted = robot.unnormalize_actions(
        first_actions[:, channel.places], frames.states_and_actions()[0][rows]
    )
    num_columns = min(MAX_PLOT_COLUMNS, len(channel.picks))
    num_rows = -(-len(channel.picks) // num_columns)
    figure = import_optional("matplotlib.figure", "Plotting").Figure(
        (max(3.2 * num_columns, 7), 1.8 * num_rows + 1.2), layout="constrained"
    )
    seconds = (rows - rows[0]) / frames.meta.info.fps
    recorded = frames.states_and_actions()[1][rows]
    for index, pick in enumerate(channel.picks):
        panel = figure.add_subplot(num_rows, num_columns, index + 1)
        lines = panel.plot(
            seconds, predicted[:, index], "C1", seconds, recorded[:, pick], "k", lw=1
        )
        panel.set_title(channel.names[pick], size=9, parse_math=False)
    title = f"Episode {frames.episodes[episode].index}: {frames.task(rows[0])}"
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("seconds", size=9)
    figure.legend(lines, ["predicted", "recorded"], loc="outside lower right", ncols=2)
    figure.savefig(out := io.BytesIO(), format="png")
    return out.getvalue()
