"""`trainloom check pi0`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.data import MissingVideos, Pi0Reader, check_dimensions, unknown_camera
from trainloom.robot.episodes import Frames
from trainloom.robot.faults import find_faults, idle_frames


def check(config: Pi0Config, reporter: Reporter) -> Findings:
    findings = Findings()
    problems, sets = [], []
    for name in config.train:
        path = Pi0Reader.locate(name)
        try:
            frames = Pi0Reader.read(config, path, "train", Reporter())
        except MissingVideos as error:  # the rest is still worth checking
            no_cameras = replace(config, dataset=replace(config.dataset, cameras=()))
            frames = Pi0Reader.read(no_cameras, path, "train", reporter)
            problems.append(str(error))
        else:
            problems += [
                f"{path} declares the camera {camera}, and has no videos of it."
                for camera in frames.meta.cameras
                if not frames.meta.has_images(camera)
            ]
        try:
            check_dimensions(config, frames)
        except TrainloomError as error:
            problems.append(str(error))
        problems += [unknown_camera(frames.meta, *x) for x in frames.meta.unknown_cameras.items()]
        problems += _stale_totals(frames) + _constant_dimensions(frames)
        sets.append(frames)
    for number, frames in enumerate(sets, 1):
        meta, layout = frames.meta, frames.layout
        facts = {
            "data set": f"{meta.root}, {meta.info.codebase_version}",
            "robot": f"{meta.robot}, {len(layout.state.names)} state and "
            f"{len(layout.action.names)} action values, at {meta.info.fps:g} frames a second",
            "usable": f"{pluralize(len(frames.episodes), 'episode')}, {len(frames):,} frames",
            "cameras": abridge(frames.cameras) or "none",
            "tasks": abridge(map(repr, frames.tasks()), 3),
        }
        findings.facts |= {
            f"{key} {number}" if len(sets) > 1 else key: fact for key, fact in facts.items()
        }
    findings.record["usable"] = sum(map(len, sets))
    findings.record["episodes"] = sum(len(frames.episodes) for frames in sets)
    findings.record["cameras"] = list(
        dict.fromkeys(camera for frames in sets for camera in frames.cameras)
    )
    skipped = [vars(skip) for frames in sets for skip in frames.skipped]
    findings.add("skipped", "Skipped", skipped, "{where}: {why}")
    _add_faults(sets, findings, reporter)
    findings.add(
        "problems", "Worth a look", [{"what": problem} for problem in problems], "{what}", 30
    )
    return findings


def _add_faults(sets: Sequence[Frames], findings: Findings, reporter: Reporter) -> None:
    faults, idle, selections = [], [], []
    for number, frames in enumerate(sets, 1):
        root, suffix = frames.meta.root, f" {number}" if len(sets) > 1 else ""
        found = find_faults(frames, reporter)
        faults += [
            {"where": f"{root}, episode {x.episode}", "episode": x.episode, "why": x.why}
            for x in found
        ]
        good = {episode.index for episode in frames.episodes} - {fault.episode for fault in found}
        selections.append(_as_ranges(sorted(good)))
        if good and (found or frames.skipped):
            advice = f"--dataset.episodes {selections[-1]} leaves out the others"
            findings.facts[f"good{suffix}"] = f"{pluralize(len(good), 'episode')}. {advice}"
        seconds = idle_frames(frames) / frames.meta.info.fps
        waits = [
            (episode.index, x)
            for episode, x in zip(frames.episodes, seconds.tolist(), strict=True)
            if x
        ]
        idle += [{"where": f"{root}, episode {index}", "seconds": x} for index, x in waits]
        if waits:
            findings.facts[f"idle starts{suffix}"] = (
                f"{pluralize(len(waits), 'episode')}, of up to {seconds.max():.1f} s. They teach a "
                "policy to wait, and --dataset.trim-idle leaves them out"
            )
    findings.record |= {"good_episodes": selections, "idle_starts": idle}
    findings.add("bad_episodes", "Bad episodes", faults, "{where}: {why}", 100)


def _as_ranges(numbers: Sequence[int]) -> str:
    """0:3,12 for 0, 1, 2 and 12."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs)


def _stale_totals(frames: Frames) -> list[str]:
    """Counts in `meta` that are wrong. Training ignores them, but other tools trust them."""
    meta = frames.meta
    totals = {
        "total_episodes": (meta.info.total_episodes, len(meta.episodes)),
        "total_frames": (meta.info.total_frames, sum(episode.length for episode in meta.episodes)),
    }
    lines = [
        f"{meta.root / 'meta' / 'info.json'} has {key} {declared:,}, and {actual:,} are listed."
        for key, (declared, actual) in totals.items()
        if declared not in (None, actual)
    ]
    return lines + [
        f"{meta.root}, episode {episode.index} is listed with {episode.length:,} frames, "
        f"and has {actual:,}."
        for episode, actual in zip(frames.episodes, np.diff(frames.starts), strict=True)
        if episode.length != actual
    ]


def _constant_dimensions(frames: Frames) -> list[str]:
    if not len(frames):
        return []
    lines = []
    channels = frames.layout.state, frames.layout.action
    for channel, values in zip(channels, frames.states_and_actions(), strict=True):
        starts = frames.starts[:-1]
        constant_by_episode = np.maximum.reduceat(values, starts) == np.minimum.reduceat(
            values, starts
        )
        always_constant = values.max(0) == values.min(0)
        if names := [channel.names[pick] for pick in channel.picks if always_constant[pick]]:
            lines.append(f"{frames.meta.root} never changes {abridge(names, 20)}.")
        lines += [
            f"{frames.meta.root}, episode {episode.index} never changes {channel.columns[0][0]}."
            for episode, constant in zip(frames.episodes, constant_by_episode, strict=True)
            if channel.picks and constant[channel.picks].all()
        ]
    return lines
