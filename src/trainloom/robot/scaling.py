"""Normalisation of states and actions, and conversion of actions to deltas from the state."""

from collections.abc import Sequence

import msgspec
import numpy as np

from trainloom.robot.episodes import Frames
from trainloom.robot.space import Channel, RobotLayout

MAX_SAMPLE_FRAMES = 200_000  # frames per data set to compute statistics from
MAX_TASKS = 50  # instructions stored with a model
MAX_NORMALIZED = 10  # largest magnitude of a normalised value in the data
MIN_SPREAD_RATIO = 0.01  # lower bound on a dimension's spread, relative to the median spread


class Scale(msgspec.Struct, frozen=True):
    """Normalisation statistics, one entry for each of a channel's `picks`."""

    centre: list[float]  # the mean, or the midpoint of the 1% and 99% quantiles
    spread: list[float]  # the standard deviation, or half the distance between those quantiles


class Range(msgspec.Struct, frozen=True):
    """What the demonstrations reach, for each of a channel's `picks`, in the robot's units."""

    low: list[float]
    high: list[float]

    def widened(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        """By this share of its width at each end."""
        low, high = np.array(self.low), np.array(self.high)
        return low - margin * (high - low), high + margin * (high - low)

    def joined(self, other: "Range | None") -> "Range":
        other = other or self
        return Range(list(map(min, self.low, other.low)), list(map(max, self.high, other.high)))


class Robot(msgspec.Struct, frozen=True):
    """All that a policy knows about one type of robot. Stored in robots.json."""

    fps: float
    cameras: list[str]
    tasks: list[str]  # the first MAX_TASKS instructions of the training data
    layout: RobotLayout
    state: Scale  # normalisation statistics
    action: Scale  # the same, after subtracting the state in the delta dimensions
    state_range: Range | None = None  # models of format version 1 have neither
    action_range: Range | None = None

    def describe(self) -> dict[str, object]:
        """Metadata for a client: the names of the policy's inputs and outputs."""
        state, action, delta = self.layout.state, self.layout.action, self.layout.delta
        names = [action.names[pick] for pick in action.picks]
        return {
            "fps": self.fps,
            "cameras": self.cameras,
            "tasks": self.tasks,
            "state": [state.names[pick] for pick in state.picks],
            "actions": names,
            "delta": [name for name, dim in zip(names, action.places, strict=True) if dim in delta],
        }

    def extended(self, other: "Robot") -> "Robot":
        """With the tasks and the ranges of more demonstrations. Its normalisation stays."""
        return msgspec.structs.replace(
            self,
            tasks=list(dict.fromkeys([*self.tasks, *other.tasks]))[:MAX_TASKS],
            state_range=self.state_range and self.state_range.joined(other.state_range),
            action_range=self.action_range and self.action_range.joined(other.action_range),
        )

    def fits(self, dimensions: int) -> bool:
        """Whether its lists agree with each other, and with a model of this many dimensions."""
        channels = (self.layout.state, self.state), (self.layout.action, self.action)
        ranges = (self.state, self.state_range), (self.action, self.action_range)
        if any(x and not len(x.low) == len(x.high) == len(scale.centre) for scale, x in ranges):
            return False
        return bool(self.layout.action.picks) and all(
            len(channel.picks) == len(channel.places) == len(scale.centre) == len(scale.spread)
            and len(channel.names) == sum(width for _, width in channel.columns)
            and all(0 <= pick < len(channel.names) for pick in channel.picks)
            and all(0 <= place < dimensions for place in channel.places)
            for channel, scale in channels
        )

    def normalize_state(self, state: np.ndarray) -> np.ndarray:
        """Selects the `picks` of a state vector and normalises them."""
        return _normalize(state[..., self.layout.state.picks], self.state)

    def normalize_actions(self, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
        return _normalize(relative_actions(self.layout, actions, state), self.action)

    def unnormalize_actions(self, normalized: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The `picks` of the action vector, absolute and in the robot's units."""
        actions = (
            normalized * self.action.spread + self.action.centre + _delta_origin(self.layout, state)
        )
        return np.asarray(actions, np.float32)


def _normalize(values: np.ndarray, scale: Scale) -> np.ndarray:
    return np.asarray((values - scale.centre) / scale.spread, np.float32)


def to_model_dims(values: np.ndarray, channel: Channel, dimensions: int) -> np.ndarray:
    """Scatters [..., picks] into [..., dimensions], with zeros in the unused dimensions."""
    padded = np.zeros((*values.shape[:-1], dimensions), values.dtype)
    padded[..., channel.places] = values
    return padded


def relative_actions(layout: RobotLayout, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Selects the `picks` of `actions`, and subtracts the state in the delta dimensions."""
    return np.asarray(actions[..., layout.action.picks] - _delta_origin(layout, state))


def _delta_origin(layout: RobotLayout, state: np.ndarray) -> np.ndarray | float:
    if not layout.delta:
        return 0.0
    padded = to_model_dims(state[..., layout.state.picks], layout.state, layout.width)
    return np.where(
        np.isin(layout.action.places, layout.delta), padded[..., layout.action.places], 0
    )


def fit_robot(sets: Sequence[tuple[Frames, np.ndarray]], horizon: int, scaling: str) -> Robot:
    """Statistics of the chosen frames of one robot's data sets. Those in `meta` are not trusted."""
    layout = sets[0][0].layout
    states, actions = [], []
    for frames, chosen in sets:
        rng = np.random.default_rng(0)
        rows = np.flatnonzero(chosen)
        rows = np.sort(rng.permutation(rows)[:MAX_SAMPLE_FRAMES])
        state, action = frames.states_and_actions()
        action_rows = rows
        if layout.delta:  # deltas grow along a chunk, so sample from all of its steps
            ends = frames.starts[frames.starts.searchsorted(rows, side="right")]
            action_rows = rows + rng.integers(np.minimum(ends - rows, horizon))
        states.append(state[rows][:, layout.state.picks])
        actions.append(relative_actions(layout, action[action_rows], state[rows]))
    cameras = list(dict.fromkeys(name for frames, _ in sets for name in frames.cameras))
    scales = (fit_scale(np.concatenate(parts), scaling) for parts in (states, actions))
    tasks = list(dict.fromkeys(task for frames, _ in sets for task in frames.tasks()))[:MAX_TASKS]
    state_scale, action_scale = scales
    ranges = _fit_range(sets, 0, layout.state), _fit_range(sets, 1, layout.action)
    return Robot(
        sets[0][0].meta.info.fps, cameras, tasks, layout, state_scale, action_scale, *ranges
    )


def _fit_range(sets: Sequence[tuple[Frames, np.ndarray]], part: int, channel: Channel) -> Range:
    values = [frames.states_and_actions()[part] for frames, _ in sets]
    low, high = np.min([x.min(0) for x in values], 0), np.max([x.max(0) for x in values], 0)
    return Range(low[channel.picks].tolist(), high[channel.picks].tolist())


def fit_scale(values: np.ndarray, scaling: str) -> Scale:
    """The spread has a floor, or a near-constant dimension would amplify sensor noise."""
    values = values.astype(np.float64)
    centre, spread = values.mean(0), values.std(0)
    if scaling == "quantiles" and values.size:
        low, high = np.quantile(values, (0.01, 0.99), axis=0)
        centre, spread = (high + low) / 2, (high - low) / 2
    spread = np.maximum(spread, np.abs(values - centre).max(0) / MAX_NORMALIZED)
    moving = spread[spread > 1e-6 * np.maximum(np.abs(centre), 1)]
    min_spread = MIN_SPREAD_RATIO * (np.median(moving) if len(moving) else 1)
    return Scale(centre.tolist(), np.maximum(spread, min_spread).tolist())
