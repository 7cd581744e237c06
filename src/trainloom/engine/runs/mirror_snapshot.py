"""Which of a run's files go into a mirror, and whether a snapshot is of the same run."""

import contextlib
import math
import shutil
from pathlib import Path

import xxhash

from trainloom.engine.config import settings
from trainloom.engine.config.length import is_revised_in
from trainloom.engine.config.schema import Config
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.runs import checkpoint
from trainloom.engine.runs.mirror_store import MirroredFile, MirrorTaken, Snapshot
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import model_step
from trainloom.errors import abridge
from trainloom.storage import files, remote
from trainloom.storage.cache import digest

SMALL_FILE_BYTES = 16 << 20


def saved_step(run: Run) -> int:
    """The step of the newest checkpoint or of the model. 0 if there is neither."""
    return max([model_step(run.model) or 0, *checkpoint.by_step(run.checkpoints)])


def stage(run: Run, staged: Run) -> None:
    """Hard-link the run as it is now, so that pruning cannot take a file from an upload."""
    step = saved_step(run)
    folders = [run.assets, files.at_step(run.checkpoints, step)]
    with contextlib.suppress(files.CorruptFile, KeyError):
        best_step = checkpoint.read_state(folders[-1])["state"]["best"]["step"]
        folders += [files.at_step(run.checkpoints, best_step)] if best_step != step else []
    folders += [run.model] if model_step(run.model) == step else []
    nested = [path for folder in folders for path in folder.rglob("*")]
    for path in [*run.folder.glob("[!.]*"), *nested]:
        name = path.relative_to(run.folder)
        is_hidden = any(part.startswith(".") for part in name.parts)  # such as the lock, or .env
        if is_hidden or not path.is_file() or not remote.stays_inside(name.as_posix()):
            continue
        (target := staged.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.parent != run.folder or path in (run.digests, run.skipped, run.report):
            files.link(path, target)
        elif path == run.metrics or path.stat().st_size <= SMALL_FILE_BYTES:
            shutil.copyfile(path, target)  # these may be changed in place


def describe(staged: Run) -> Snapshot:
    checksums: dict[Path, str] = {}
    for folder in checkpoint.by_step(staged.checkpoints).values():
        with contextlib.suppress(files.CorruptFile):
            parts = checkpoint.read_state(folder)["files"]
            checksums |= {folder / name: checksum for name, checksum in parts.items()}
    described = {
        path.relative_to(staged.folder).as_posix(): MirroredFile(
            checksums.get(path) or checkpoint.checksum(path), path.stat().st_size
        )
        for path in sorted(staged.folder.rglob("*"))
        if path.is_file()
    }
    stored = staged.stored_settings() or {}
    return Snapshot(saved_step(staged), staged.model.exists(), stored, inputs_of(staged), described)


def inputs_of(run: Run) -> str:
    """A hash of the data's fingerprint and the assets."""
    examples = run.stored_digests(["training", "validation", "sources"])
    contents = [*(array.tobytes() for array in examples.values()), *run.stored_assets().values()]
    return f"{digest(*map(xxhash.xxh3_64_intdigest, contents)):016x}"


def require_same_run(snapshot: Snapshot, config: Config, inputs: str | None, url: str) -> None:
    """Equal settings and inputs make the same run, as does another length with the same past."""
    lines = _setting_differences(snapshot, config)
    if not lines and inputs not in (None, snapshot.inputs):
        lines = ["its data differs"]
    if lines:
        raise MirrorTaken(
            f"{url} is the mirror of another run ({abridge(lines, 3)}), and is left as it is. "
            "Give this run another --checkpoint.mirror. To go on with that one, run its own "
            "command with an empty --out."
        )


def _setting_differences(snapshot: Snapshot, config: Config) -> list[str]:
    if (recipe := snapshot.settings.get("recipe")) != config.recipe:
        return [f"it belongs to the {recipe} recipe"]
    mirrored = settings.from_stored(type(config), snapshot.settings, Path("The mirror's settings"))
    differences = settings.differences(mirrored, config)
    if config.steps == mirrored.steps:
        may_differ: tuple[str, ...] = ("epochs", "budget", "planned_steps")
    elif (
        config.steps is None
        or is_revised_in(mirrored, config)
        or all(
            math.isclose(lr_factor(mirrored, step), lr_factor(config, step), rel_tol=1e-12)
            for step in range(min(snapshot.step, config.steps))
        )
    ):
        may_differ = ("steps", "epochs", "budget", "planned_steps", "schedule")
    else:
        may_differ = ()
    return [line for key, line in differences.items() if key.split(".")[0] not in may_differ]
