"""Episodes that would mislead a policy. Each is judged against the data set's typical episode."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainloom.engine.reporter import Reporter
from trainloom.robot.episodes import Frames, describe_gap
from trainloom.robot.space import Channel
from trainloom.robot.video import UnreadableMedia

STILL = 0.02  # of a joint's typical range
MOVING, SETTLING = 0.05, 0.2  # likewise
MINOR = 0.1  # of the median joint's typical range
OTHER_UNITS = 8.0  # a factor on the typical size of the values
SPIKE_STEPS, SPIKE_WINDOW = 5.0, 7  # times the typical episode's largest step; frames
SHORT, MIN_FRAMES = 0.2, 4  # of the median length
MIN_IDLE_SECONDS, MIN_IDLE_FRAMES = 0.25, 5
SAMPLED_IMAGES, THUMBNAIL = 12, (32, 32)
BLACK, UNCHANGED = 12, 3  # of 255
FROZEN_SHARE = 0.4  # of the arm's movements that a camera misses, above its typical share


class Fault(NamedTuple):
    episode: int  # its number in the data set
    kind: str
    why: str


class _Motion:
    """The used values of the state or of the action, by episode."""

    def __init__(self, frames: Frames, channel: Channel, values: np.ndarray) -> None:
        self.names = [channel.names[pick] for pick in channel.picks]
        self.episodes = [
            values[a:b][:, channel.picks] for a, b in itertools.pairwise(frames.starts)
        ]
        self.ranges = np.array([np.ptp(x, axis=0) for x in self.episodes])
        self.typical_range = np.median(self.ranges, 0)
        self.moves = self.typical_range > 1e-6
        # The typical range of another joint, such as a gripper that few tasks use, is mostly noise.
        middle = np.median(self.typical_range[self.moves].tolist() or [np.inf])
        self.is_major = self.typical_range > MINOR * middle

    def has_left(self, episode: int, share: float) -> np.ndarray:
        """For each frame, whether a joint is this share of its range from where it started."""
        distances = np.abs(self.episodes[episode] - self.episodes[episode][0])
        return np.asarray((distances > share * self.typical_range)[:, self.is_major].any(1))

    def relative_range(self, episode: int) -> np.ndarray:
        return np.asarray(self.ranges[episode, self.moves] / self.typical_range[self.moves])


def find_faults(frames: Frames, reporter: Reporter) -> list[Fault]:
    if not len(frames):
        return []
    channels = zip(
        (frames.layout.state, frames.layout.action), frames.states_and_actions(), strict=True
    )
    motions = [_Motion(frames, channel, values) for channel, values in channels if channel.picks]
    found = [*_short(frames), *_copies(frames), *_gaps(frames)]
    for motion in motions:
        found += [*_other_units(motion), *_spikes(motion)]
    # What is wrong with an episode's length or units makes its arm seem still too.
    explained = {episode for episode, kind, _ in found if kind in ("short", "units")}
    found += [fault for fault in _still(motions[0]) if fault[0] not in explained]
    found += _blind_cameras(frames, motions[0], reporter)
    by_kind = {(episode, kind): why for episode, kind, why in reversed(found)}
    return sorted(Fault(frames.episodes[n].index, kind, why) for (n, kind), why in by_kind.items())


def idle_frames(frames: Frames) -> np.ndarray:
    """For each episode, how many frames pass before the arm moves. 0 for a moment, or for ever.

    The action tells when. The state only confirms it, since an arm settles when it is switched on,
    and an action that stays the same may be a speed.
    """
    counts = np.zeros(len(frames.episodes), np.int64)
    if not (len(frames) and frames.layout.state.picks):
        return counts
    states, actions = frames.states_and_actions()
    state, action = (
        _Motion(frames, frames.layout.state, states),
        _Motion(frames, frames.layout.action, actions),
    )
    for episode in range(len(counts)):
        has_begun = state.has_left(episode, SETTLING) | action.has_left(episode, MOVING)
        counts[episode] = max(has_begun.argmax() - 1, 0)
    shortest = max(MIN_IDLE_SECONDS * frames.meta.info.fps, MIN_IDLE_FRAMES)
    return np.where(counts >= shortest, counts, 0)


Found = Iterator[tuple[int, str, str]]  # as a Fault, with the episode's place among the usable


def _short(frames: Frames) -> Found:
    lengths, by_task = np.diff(frames.starts), defaultdict(list)
    tasks = [frames.task(start) for start in frames.starts[:-1].tolist()]
    for task, length in zip(tasks, lengths, strict=True):
        by_task[task].append(length)
    for episode, (task, length) in enumerate(zip(tasks, lengths, strict=True)):
        typical = np.median(by_task[task] if len(by_task[task]) > 2 else lengths)
        if length < SHORT * typical or length < min(MIN_FRAMES, typical / 2):
            yield episode, "short", f"it has only {length} frames, where {typical:.0f} are typical."


def _copies(frames: Frames) -> Found:
    originals: dict[int, int] = {}
    for episode, digest in enumerate(frames.groups[frames.starts[:-1]].tolist()):
        if (original := originals.setdefault(digest, episode)) != episode:
            yield (
                episode,
                "duplicate",
                f"it is a copy of episode {frames.episodes[original].index}.",
            )


def _gaps(frames: Frames) -> Found:
    for episode, seconds in enumerate(frames.gaps):
        if seconds:
            yield episode, "gap", f"{describe_gap(seconds)}."


def _other_units(motion: _Motion) -> Found:
    """Both the values and their ranges are scaled, by about the same factor."""
    sizes = np.array([np.median(np.abs(x[:, motion.moves]), 0) for x in motion.episodes])
    typical = np.median(sizes, 0)
    for episode in range(len(sizes)) if (typical > 0).any() else ():
        factor = np.median(sizes[episode, typical > 0] / typical[typical > 0])
        spread = np.median(motion.relative_range(episode))
        if factor and not 1 / OTHER_UNITS < factor < OTHER_UNITS and 1 / 3 < spread / factor < 3:
            is_angle = 30 < max(factor, 1 / factor) < 110
            example = ", as between radians and degrees" if is_angle else ""
            yield (
                episode,
                "units",
                f"its values are {factor:.2g} times the others': other units{example}.",
            )


def _spikes(motion: _Motion) -> Found:
    pad = ((SPIKE_WINDOW // 2,) * 2, (0, 0))
    windows = (
        sliding_window_view(np.pad(x, pad, "reflect"), SPIKE_WINDOW, 0) for x in motion.episodes
    )
    smoothed = [np.median(x, -1) for x in windows]
    ranges = np.array([np.ptp(x, axis=0) for x in smoothed])
    step = np.median([np.abs(np.diff(x, axis=0)).max(0, initial=0) for x in motion.episodes], 0)
    threshold = np.where(
        motion.is_major,
        np.maximum(SPIKE_STEPS * step, np.quantile(ranges, 0.9, 0, method="lower") / 2),
        np.maximum(2 * ranges.max(0), motion.typical_range.max() / 2),
    )
    for episode, (values, usual) in enumerate(zip(motion.episodes, smoothed, strict=True)):
        excess = np.abs(values - usual) - threshold
        if motion.moves.any() and excess.max() > 0:
            frame, joint = np.unravel_index(excess.argmax(), excess.shape)
            yield (
                episode,
                "spike",
                (
                    f"{motion.names[joint]} has a spike at frame {frame}: "
                    f"{values[frame, joint]:.4g}, among values near {usual[frame, joint]:.4g}."
                ),
            )


def _still(motion: _Motion) -> Found:
    for episode in range(len(motion.episodes)):
        others_move = motion.ranges[episode, ~motion.moves].any()
        if not others_move and (motion.relative_range(episode) < STILL).all():
            yield episode, "still", "the arm is still throughout."


def _blind_cameras(frames: Frames, motion: _Motion, reporter: Reporter) -> Found:
    missed = np.zeros((len(frames.episodes), len(frames.cameras)))
    with reporter.task("Looking at the cameras", len(frames.episodes)) as advance:
        for episode, values in enumerate(motion.episodes):
            rows = np.unique(np.linspace(0, len(values) - 1, SAMPLED_IMAGES).astype(int))
            steps = np.abs(np.diff(values[rows], axis=0)) > MOVING * motion.typical_range
            moved = steps[:, motion.moves].any(1)
            for number, camera in enumerate(frames.cameras):
                try:
                    images = _thumbnails(frames, episode, number, rows)
                except UnreadableMedia as error:
                    yield episode, "damaged", str(error)
                    continue
                if np.mean(images.max((1, 2, 3)) < BLACK) >= 0.5:
                    yield episode, f"black {camera}", f"the camera {camera} is black."
                elif moved.sum() > 2:
                    is_video = frames.sources[episode][number].column is None
                    tolerance = UNCHANGED if is_video else 0  # for the noise of compression
                    changes = np.abs(np.diff(images, axis=0)).max((1, 2, 3))
                    missed[episode, number] = np.mean(changes[moved] <= tolerance)
            advance(episode + 1, "")
    # A camera that seldom has the arm in view misses many movements in every episode.
    is_frozen = (missed == 1) | (missed > np.median(missed, 0) + FROZEN_SHARE)
    for episode, number in np.argwhere(is_frozen).tolist():
        camera, share = frames.cameras[number], missed[episode, number]
        yield (
            episode,
            f"frozen {camera}",
            f"the camera {camera} is frozen during {share:.0%} of the arm's movements.",
        )


def _thumbnails(
    frames: Frames, episode: int, camera: int, rows: Sequence[int] | np.ndarray
) -> np.ndarray:
    ids, inverse = np.unique(
        frames.image_ids()[frames.starts[episode] + rows, camera], return_inverse=True
    )
    images = frames.sources[episode][camera].read(ids.tolist())
    return np.array([np.asarray(image.resize(THUMBNAIL), np.int16) for image in images])[inverse]
