"""Between a robot's own units and a model's: statistics, and the change from the state."""

from collections.abc import Sequence

import msgspec
import numpy as np

from trainloom.robot.episodes import Frames
from trainloom.robot.space import Channel, RobotLayout

SAMPLE = 200_000  # frames of each data set that statistics are taken from
TASKS = 50  # that a model remembers
FARTHEST = 10  # no value in the data is scaled past this
FLOOR = 0.01  # of the median spread, which is the least that a dimension gets


class Scale(msgspec.Struct, frozen=True):
    """For each of a channel's picks."""

    centre: list[float]
    spread: list[float]


class Robot(msgspec.Struct, frozen=True):
    """All that a policy knows of one type of robot."""

    fps: float
    cameras: list[str]
    tasks: list[str]  # the first few that it was trained on
    layout: RobotLayout
    state: Scale
    action: Scale

    def describe(self) -> dict[str, object]:
        """For whoever drives it: what goes in and what comes out, by name."""
        state, action, delta = self.layout.state, self.layout.action, self.layout.delta
        names = [action.names[pick] for pick in action.picks]
        return {
            "fps": self.fps,
            "cameras": self.cameras,
            "tasks": self.tasks,
            "state": [state.names[pick] for pick in state.picks],
            "actions": names,
            "delta": [name for name, at in zip(names, action.places, strict=True) if at in delta],
        }

    def scaled_state(self, state: np.ndarray) -> np.ndarray:
        """The picks of a state vector."""
        return _scaled(state[..., self.layout.state.picks], self.state)

    def scaled_actions(self, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
        return _scaled(relative(self.layout, actions, state), self.action)

    def own_actions(self, scaled: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The picks of the action vector, in the robot's units."""
        own = scaled * self.action.spread + self.action.centre + _origin(self.layout, state)
        return np.asarray(own, np.float32)


def _scaled(values: np.ndarray, scale: Scale) -> np.ndarray:
    return np.asarray((values - scale.centre) / scale.spread, np.float32)


def to_model_dims(values: np.ndarray, channel: Channel, dimensions: int) -> np.ndarray:
    """A channel's picks in the model's dimensions, with zero in the others."""
    wide = np.zeros((*values.shape[:-1], dimensions), values.dtype)
    wide[..., channel.places] = values
    return wide


def relative(layout: RobotLayout, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
    return np.asarray(actions[..., layout.action.picks] - _origin(layout, state))


def _origin(layout: RobotLayout, state: np.ndarray) -> np.ndarray | float:
    if not layout.delta:
        return 0.0
    wide = to_model_dims(state[..., layout.state.picks], layout.state, layout.width)
    return np.where(np.isin(layout.action.places, layout.delta), wide[..., layout.action.places], 0)


def fit_robot(sets: Sequence[tuple[Frames, np.ndarray]], horizon: int, scaling: str) -> Robot:
    """From the chosen frames of one robot's data sets. What `meta` stores is not trusted."""
    states, actions, layout = [], [], sets[0][0].layout
    for frames, chosen in sets:
        rng, rows = np.random.default_rng(0), np.flatnonzero(chosen)
        rows = np.sort(rng.permutation(rows)[:SAMPLE])
        state, action = frames.vectors()
        ahead = rows
        if layout.delta:  # a change grows along the chunk, so every step of it must count
            ends = frames.starts[frames.starts.searchsorted(rows, side="right")]
            ahead = rows + rng.integers(np.minimum(ends - rows, horizon))
        states.append(state[rows][:, layout.state.picks])
        actions.append(relative(layout, action[ahead], state[rows]))
    cameras = list(dict.fromkeys(name for frames, _ in sets for name in frames.cameras))
    scales = (fit_scale(np.concatenate(own), scaling) for own in (states, actions))
    tasks = list(dict.fromkeys(task for frames, _ in sets for task in frames.tasks()))[:TASKS]
    return Robot(sets[0][0].meta.info.fps, cameras, tasks, layout, *scales)


def fit_scale(values: np.ndarray, scaling: str) -> Scale:
    """A dimension that hardly moves would turn sensor noise into huge values, so it is guarded."""
    values = values.astype(np.float64)
    centre, spread = values.mean(0), values.std(0)
    if scaling == "quantiles" and values.size:
        low, high = np.quantile(values, (0.01, 0.99), axis=0)
        centre, spread = (high + low) / 2, (high - low) / 2
    spread = np.maximum(spread, np.abs(values - centre).max(0) / FARTHEST)
    moving = spread[spread > 1e-6 * np.maximum(np.abs(centre), 1)]
    least = FLOOR * (np.median(moving) if len(moving) else 1)
    return Scale(centre.tolist(), np.maximum(spread, least).tolist())
