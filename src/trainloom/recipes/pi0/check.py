"""`trainloom check pi0`."""

from dataclasses import replace

import numpy as np

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.recipes.pi0.config import Pi0Config
from trainloom.recipes.pi0.data import MissingVideos, Pi0Reader, require_room
from trainloom.robot.episodes import Frames


def check(config: Pi0Config, reporter: Reporter) -> Findings:
    found, problems, sets = Findings(), [], []
    for name in config.train:
        path = Pi0Reader.locate(name)
        try:
            frames = Pi0Reader.read(config, path, "train", Reporter())
        except MissingVideos as error:  # the rest is worth checking still
            blind = replace(config, dataset=replace(config.dataset, cameras=()))
            frames = Pi0Reader.read(blind, path, "train", reporter)
            problems.append(str(error))
        else:
            idle = [one for one in frames.meta.cameras if not frames.meta.has_pictures(one)]
            problems += [
                f"{path} declares the camera {one}, and has no videos of it." for one in idle
            ]
        try:
            require_room(config, frames)
        except TrainloomError as error:
            problems.append(str(error))
        problems += _stale(frames) + _constant(frames)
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
        found.facts |= {f"{key} {number}" if len(sets) > 1 else key: x for key, x in facts.items()}
    found.record["usable"] = sum(map(len, sets))
    found.record["episodes"] = sum(len(frames.episodes) for frames in sets)
    found.record["cameras"] = list(dict.fromkeys(x for frames in sets for x in frames.cameras))
    skipped = [vars(one) for frames in sets for one in frames.skipped]
    found.add("skipped", "Skipped", skipped, "{where}: {why}")
    found.add("problems", "Worth a look", [{"what": one} for one in problems], "{what}", 30)
    return found


def _stale(frames: Frames) -> list[str]:
    """Training goes by the frames themselves, but other tools believe these."""
    meta = frames.meta
    totals = {
        "total_episodes": (meta.info.total_episodes, len(meta.episodes)),
        "total_frames": (meta.info.total_frames, sum(one.length for one in meta.episodes)),
    }
    lines = [
        f"{meta.root / 'meta' / 'info.json'} has {key} {said:,}, and {real:,} are listed."
        for key, (said, real) in totals.items()
        if said not in (None, real)
    ]
    return lines + [
        f"{meta.root}, episode {one.index} is listed with {one.length:,} frames, and has {real:,}."
        for one, real in zip(frames.episodes, np.diff(frames.starts), strict=True)
        if one.length != real
    ]


def _constant(frames: Frames) -> list[str]:
    if not len(frames):
        return []
    lines, channels = [], (frames.layout.state, frames.layout.action)
    for channel, values in zip(channels, frames.vectors(), strict=True):
        starts = frames.starts[:-1]
        still = np.maximum.reduceat(values, starts) == np.minimum.reduceat(values, starts)
        always = values.max(0) == values.min(0)
        if names := [channel.names[pick] for pick in channel.picks if always[pick]]:
            lines.append(f"{frames.meta.root} never changes {abridge(names, 20)}.")
        lines += [
            f"{frames.meta.root}, episode {episode.index} never changes {channel.columns[0][0]}."
            for episode, own in zip(frames.episodes, still, strict=True)
            if channel.picks and own[channel.picks].all()
        ]
    return lines
