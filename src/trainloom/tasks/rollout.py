"""Closed-loop evaluation of a policy in a simulator."""

import contextlib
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
) -> Findings:
    """Success rate over `count` episodes. `shuffle` gives each a random scene's instruction."""
    outcomes = defaultdict(list)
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
            outcomes[task].append(
                _run_episode(policy, simulator, shuffled_task or task, rng, episode_writer)
            )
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
    rows = [
        {"task": task, "successes": sum(results), "episodes": len(results)}
        for task, results in sorted(outcomes.items())
    ]
    findings.add("tasks", "By task", rows, "{successes} of {episodes}: {task}", 50)
    return findings


def _run_episode(
    policy: Policy[Any, Any],
    simulator: Simulator,
    task: str,
    rng: np.random.Generator,
    write_frame: FrameWriter | None,
) -> bool:
    """Returns whether it succeeded. The policy replans after half of each chunk."""
    planned: list[np.ndarray] = []
    outcome = None
    for _ in range(simulator.max_steps):
        if not planned:
            chunk = _predict_chunk(policy, simulator, task, rng)
            planned = list(chunk[: max(len(chunk) // 2, 1)])
        if write_frame:
            write_frame(simulator.image(), task)
        if (outcome := simulator.step(np.nan_to_num(planned.pop(0)))) is not None:
            break
    if write_frame:
        last_image = simulator.image()
        for _ in range(simulator.fps // 2):
            write_frame(last_image, "success" if outcome else "failure")
    return bool(outcome)


def _predict_chunk(
    policy: Policy[Any, Any], simulator: Simulator, task: str, rng: np.random.Generator
) -> np.ndarray:
    observation = {CAMERA: simulator.image(), STATE: simulator.state(), "prompt": task}
    chunk = policy.act(observation, rng)
    if chunk.shape[1] != len(simulator.action_names):
        raise TrainloomError(
            f"The policy gives {chunk.shape[1]} action values, and {simulator.robot} takes "
            f"{len(simulator.action_names)}. Train on all that `trainloom record` gives."
        )
    return chunk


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
