"""Judging a policy in closed loop."""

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
from trainloom.storage import files
from trainloom.tasks.policy import Policy

FILMED, SIDE, CAPTION = 10, 320, 24  # episodes, and pixels
Film = Callable[[np.ndarray, str], None]


def rollout(
    policy: Policy[Any, Any],
    simulator: Simulator,
    count: int,
    reporter: Reporter,
    seed: int = 0,
    shuffle: bool = False,
    video: Path | None = None,
) -> Findings:
    """With `shuffle`, each scene gets the instruction of one drawn at random."""
    outcomes = defaultdict(list)
    with _filming(video, simulator.fps) as film, reporter.task("Rolling out", count) as advance:
        for number in range(count):
            rng, other = np.random.default_rng([EVALUATION, seed, number]).spawn(2)
            told = simulator.reset(int(other.integers(2**31)), other) if shuffle else ""
            task = simulator.reset(number, rng)
            own = film if number < FILMED else None
            outcomes[task].append(_episode(policy, simulator, told or task, rng, own))
            advance(number + 1, "")
    wins = sum(map(sum, outcomes.values()))
    low, high = wilson(wins, count)
    found = Findings(
        {"success_rate": wins / count, "interval": [low, high], "episodes": count},
        {
            "success": f"{wins / count:.1%}, {wins:,} of {pluralize(count, 'unseen episode')}",
            "95% interval": f"{low:.1%} to {high:.1%}",
        },
    )
    rows = [
        {"task": k, "successes": sum(x), "episodes": len(x)} for k, x in sorted(outcomes.items())
    ]
    found.add("tasks", "By task", rows, "{successes} of {episodes}: {task}", 50)
    if video:
        found.record["video"] = found.facts["video"] = str(video)
    return found


def _episode(
    policy: Policy[Any, Any],
    simulator: Simulator,
    task: str,
    rng: np.random.Generator,
    film: Film | None,
) -> bool:
    """Half of each chunk is carried out before the policy looks again."""
    planned: list[np.ndarray] = []
    outcome = None
    for _ in range(simulator.limit):
        if not planned:
            chunk = _plan(policy, simulator, task, rng)
            planned = list(chunk[: max(len(chunk) // 2, 1)])
        if film:
            film(simulator.picture(), task)
        if (outcome := simulator.step(np.nan_to_num(planned.pop(0)))) is not None:
            break
    if film:
        last = simulator.picture()
        for _ in range(simulator.fps // 2):
            film(last, "success" if outcome else "failure")
    return bool(outcome)


def _plan(
    policy: Policy[Any, Any], simulator: Simulator, task: str, rng: np.random.Generator
) -> np.ndarray:
    observation = {CAMERA: simulator.picture(), STATE: simulator.state(), "prompt": task}
    chunk = policy.act(observation, rng)
    if chunk.shape[1] != len(simulator.action_names):
        raise TrainloomError(
            f"The policy gives {chunk.shape[1]} action values, and {simulator.robot} takes "
            f"{len(simulator.action_names)}. Train on all that `trainloom record` gives."
        )
    return chunk


def wilson(wins: int, count: int) -> tuple[float, float]:
    """The 95% score interval, which stays sound at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    middle, half = wins + z * z / 2, z * math.sqrt(wins * (count - wins) / count + z * z / 4)
    return max((middle - half) / (count + z * z), 0), min((middle + half) / (count + z * z), 1)


@contextlib.contextmanager
def _filming(path: Path | None, fps: int) -> Iterator[Film | None]:
    if path is None:
        yield None
        return
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise TrainloomError(f"{path} cannot be the video. Give a file name that ends in .mp4.")
    with files.atomically(path) as draft, video_writer(draft, fps, keyframes=fps) as add:

        def film(picture: np.ndarray, caption: str) -> None:
            frame = Image.new("RGB", (SIDE, SIDE + CAPTION))
            frame.paste(Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.NEAREST))
            ImageDraw.Draw(frame).text((6, SIDE + 4), caption, font_size=13)
            add(np.asarray(frame))

        yield film
