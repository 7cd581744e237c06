"""Closed-loop evaluation of a policy in a simulator."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.robot.lerobot import STATE
from trainloom.robot.simulators.base import CAMERA, EVALUATION, Simulator
from trainloom.robot.video import video_writer
from trainloom.tasks.policy import Policy

MAX_VIDEO_EPISODES = 10
VIDEO_SIZE, CAPTION_HEIGHT = 320, 24  # pixels
FrameWriter = Callable[[np.ndarray, str], None]


def rollout(
    policy: Policy[Any, Any],
    simulator: Simulator,
    count: int,
    reporter: Reporter,
    seed: int = 0,
    shuffle: bool = False,
    video: Path | None = None,
    delay: int = 0,
    guided: bool = True,
) -> Findings:
    """Success rate over `count` episodes. `shuffle` gives each a random scene's instruction."""
    outcomes, player = defaultdict(list), _Player(policy, simulator, delay, guided)
    with (
        _captioned_video(video, simulator.fps) as write_frame,
        reporter.task("Rolling out", count) as advance,
    ):
        for episode in range(count):
            rng, shuffle_rng = np.random.default_rng([EVALUATION, seed, episode]).spawn(2)
            shuffled_task = (
                simulator.reset(int(shuffle_rng.integers(2**31)), shuffle_rng) if shuffle else ""
            )
            task = simulator.reset(episode, rng)
            episode_writer = write_frame if episode < MAX_VIDEO_EPISODES else None
            outcomes[task].append(player.run_episode(shuffled_task or task, rng, episode_writer))
            advance(episode + 1, "")
    successes = sum(map(sum, outcomes.values()))
    rate = successes / count
    low, high = wilson_interval(successes, count)
    findings = Findings(
        {"success_rate": rate, "interval": [low, high], "episodes": count},
        {
            "success": f"{rate:.1%}, {successes:,} of {pluralize(count, 'unseen episode')}",
            "95% interval": f"{low:.1%} to {high:.1%}",
        },
    )
    jump, step = (float(np.mean(player.changes[x] or [0])) for x in (True, False))
    findings.record |= {"jump": jump, "step_change": step}
    findings.facts["jump"] = f"{jump:.3f} between chunks, where actions change by {step:.3f} within"
    rows = [
        {"task": task, "successes": sum(results), "episodes": len(results)}
        for task, results in sorted(outcomes.items())
    ]
    findings.add("tasks", "By task", rows, "{successes} of {episodes}: {task}", 50)
    return findings


class _Player:
    """Plays chunks. A new one is asked for after half of each, and arrives `delay` steps later."""

    def __init__(
        self, policy: Policy[Any, Any], simulator: Simulator, delay: int, guided: bool
    ) -> None:
        self.policy, self.simulator, self.delay, self.guided = policy, simulator, delay, guided
        self.changes: dict[bool, list[float]] = {True: [], False: []}  # by whether chunks changed

    def run_episode(
        self, task: str, rng: np.random.Generator, write_frame: FrameWriter | None
    ) -> bool:
        """Returns whether it succeeded."""
        simulator, outcome = self.simulator, None
        for action in itertools.islice(self._actions(task, rng), simulator.max_steps):
            if write_frame:
                write_frame(simulator.image(), task)
            if (outcome := simulator.step(action)) is not None:
                break
        if write_frame:
            last_image = simulator.image()
            for _ in range(simulator.fps // 2):
                write_frame(last_image, "success" if outcome else "failure")
        return bool(outcome)

    def _actions(self, task: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
        chunk = self._predict(task, rng, {})  # the robot waits for the first
        if self.delay > (interval := max(len(chunk) // 2, 1)) or interval + self.delay > len(chunk):
            raise TrainloomError(f"--delay is over half of a chunk of {len(chunk)}. Lower it.")
        previous, start = None, 0
        while True:
            for step in range(start, interval + self.delay + 1):
                if step == interval:
                    playing = {"remaining_actions": chunk[step:], "delay": self.delay}
                    following = self._predict(
                        task, rng, playing if self.delay and self.guided else {}
                    )
                if step < interval + self.delay:
                    if previous is not None:
                        self.changes[step == start].append(
                            float(np.abs(chunk[step] - previous).mean())
                        )
                    yield (previous := chunk[step])
            chunk, start = following, self.delay

    def _predict(self, task: str, rng: np.random.Generator, more: dict[str, Any]) -> np.ndarray:
        simulator = self.simulator
        observation = {CAMERA: simulator.image(), STATE: simulator.state(), "prompt": task, **more}
        chunk = self.policy.act(observation, rng)
        if chunk.shape[1] != len(simulator.action_names):
            raise TrainloomError(
                f"The policy gives {chunk.shape[1]} action values, and {simulator.robot} takes "
                f"{len(simulator.action_names)}. Train on all that `trainloom record` gives."
            )
        return np.nan_to_num(chunk)


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays valid at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre, half_width = (
        successes + z * z / 2,
        z * math.sqrt(successes * (count - successes) / count + z * z / 4),
    )
    return max((centre - half_width) / (count + z * z), 0), min(
        (centre + half_width) / (count + z * z), 1
    )


@contextlib.contextmanager
def _captioned_video(path: Path | None, fps: int) -> Iterator[FrameWriter | None]:
    if path is None:
        yield None
        return
    with video_writer(path, fps, keyframe_interval=fps) as encode:

        def write_frame(image: np.ndarray, caption: str) -> None:
            frame = Image.new("RGB", (VIDEO_SIZE, VIDEO_SIZE + CAPTION_HEIGHT))
            frame.paste(
                Image.fromarray(image).resize((VIDEO_SIZE, VIDEO_SIZE), Image.Resampling.NEAREST)
            )
            ImageDraw.Draw(frame).text((6, VIDEO_SIZE + 4), caption, font_size=13)
            encode(np.asarray(frame))

        yield write_frame
