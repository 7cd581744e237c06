"""Bringing a run folder up to its mirror, in an order that a kill cannot spoil."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint, metrics_log
from trainloom.engine.runs.mirror_snapshot import inputs_of, require_same_run, saved_step
from trainloom.engine.runs.mirror_store import Listing, MirrorStore, Snapshot
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files, remote

Resolve = Callable[[Run], Config]  # the command's settings, layered over those of a run


def restore(
    store: MirrorStore, run: Run, config_class: type[Config], resolve: Resolve, reporter: Reporter
) -> None:
    """Download the newest intact snapshot, if it is ahead of the run. Needs the run's lock."""
    _check_path(store.url, run, reporter)
    snapshots, listing = store.read()
    for url in store.damaged_manifests():
        reporter.warn(f"{url} is damaged, and is passed over.")
    if not snapshots:
        return
    files.remove_temporaries(run.folder)
    staged = Run(files.temporary(run.folder / "restore"))
    try:
        stored = run.stored_settings()
        if stored:
            config = settings.from_stored(config_class, stored, run.record)
        else:
            config = _as_resumed(snapshots[0], staged, resolve, store.url)
        inputs, step = (inputs_of(run), saved_step(run)) if stored else (None, 0)
        for snapshot in snapshots:
            require_same_run(snapshot, config, inputs, store.url)
        for snapshot in (snapshot for snapshot in snapshots if snapshot.step > step):
            files.delete(staged.folder)
            if _download(store, snapshot, listing, staged, reporter):
                with files.writing(run.folder):
                    _move_in(staged, run, is_new=not stored)
                reporter.note(f"Restored step {snapshot.step:,} from {store.url}.")
                return
        if not stored:
            raise TrainloomError(
                f"No checkpoint in {store.url} is intact, and nothing was deleted. Restore its "
                "files from a backup, or start again with another --checkpoint.mirror."
            )
    finally:
        files.delete(staged.folder)


def _check_path(url: str, run: Run, reporter: Reporter) -> None:
    if remote.is_url(url):
        return
    folder, out = (Path(os.path.realpath(path)) for path in (url, run.folder))
    if folder.is_relative_to(out) or out.is_relative_to(folder):
        raise TrainloomError(
            f"The mirror {url} and the run {run.folder} lie in each other. "
            "Give --checkpoint.mirror a folder on another disk."
        )
    if not folder.parent.exists():
        reporter.warn(f"{folder.parent} does not exist and will be made. Is its drive mounted?")


def _as_resumed(snapshot: Snapshot, staged: Run, resolve: Resolve, url: str) -> Config:
    """The settings that the command would have on a run restored from `snapshot`."""
    files.write_record(staged.record, {"settings": snapshot.settings})
    try:
        return resolve(staged)
    except TrainloomError as error:
        raise TrainloomError(str(error).replace(str(staged.folder), f"The mirror {url}")) from None


def _download(
    store: MirrorStore, snapshot: Snapshot, listing: Listing, staged: Run, reporter: Reporter
) -> bool:
    """Whether the run can go on from it. It can without its model, report and best checkpoint."""
    newest = files.at_step(staged.checkpoints, snapshot.step)
    total, done, spoilt = sum(file.size for file in snapshot.files.values()), 0, set()
    with reporter.task(f"Restoring step {snapshot.step:,}", total) as advance:
        for name, file in snapshot.files.items():
            if not store.fetch(snapshot, name, listing, staged.folder / name):
                parts = PurePosixPath(name).parts
                depth = 2 if parts[0] == staged.checkpoints.name else 1
                spoilt.add(unit := staged.folder.joinpath(*parts[:depth]))
                is_other_checkpoint = unit.parent == staged.checkpoints and unit != newest
                is_optional = is_other_checkpoint or unit in (staged.model, staged.report)
                reporter.warn(
                    f"{name} of step {snapshot.step:,} is missing or damaged in {store.url}. "
                    f"Going on without {unit.name if is_optional else 'that step'}."
                )
                if not is_optional:
                    return False
            if done := done + file.size:
                advance(done, "")
    for unit in spoilt:
        files.delete(unit)
    metrics_log.rewind(staged.metrics, snapshot.step)
    return True


def _move_in(staged: Run, run: Run, is_new: bool) -> None:
    """A new run counts once `run.json` is there. One that has begun moves on with a checkpoint."""
    checkpoints = list(checkpoint.by_step(staged.checkpoints).values())
    settings_files = [staged.config, staged.record]
    in_order = (*settings_files, staged.checkpoints, staged.model)
    paths = [path for path in staged.folder.iterdir() if path not in in_order]
    if is_new:
        files.write_record(run.record, {"starting": True})
        files.delete(run.checkpoints)  # of a restore that was killed here
        paths += checkpoints + settings_files
    else:
        absent = [path for path in paths if not (run.folder / path.name).exists()]
        paths = [*{*absent, staged.metrics}, *settings_files, *checkpoints]
    # A model that is there may hold the user's own files, which the loop keeps as it rewrites it.
    paths += [] if run.model.exists() else [staged.model]
    run.checkpoints.mkdir(exist_ok=True)
    for path in filter(Path.exists, paths):
        files.publish(path, run.folder / path.relative_to(staged.folder))
