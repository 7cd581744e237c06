"""Writing files so that a kill or a power cut leaves either the old state or the new one."""

import contextlib
import dataclasses
import errno
import json
import math
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from trainloom.errors import TrainloomError

FORMAT = 1  # of run folders, checkpoints and models
TEMPORARY = ".tmp-"  # whatever has this prefix is unfinished, and safe to delete under the lock
RENAME_WAITS = [0.02 * 2**n for n in range(10)] if os.name == "nt" else []  # 20 s in all
_PATH_ADVICE = {
    errno.ENAMETOOLONG: "Give a shorter name",
    errno.ENOTDIR: "A part of it is a file, so check the path",
    errno.EACCES: "Check its permissions",
}


def at_step(folder: Path, step: int) -> Path:
    return folder / f"step-{step:08d}"


def temporary(path: Path) -> Path:
    name = path.name if len(os.fsencode(path.name)) <= 200 else path.name[-50:]  # of 255 bytes
    return path.with_name(f"{TEMPORARY}{uuid.uuid4().hex[:8]}-{name}")


def sync(path: Path) -> None:
    """Push a file's content, or a folder's entries, to the disk."""
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        # Some network mounts cannot sync.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
            raise
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> None:
    for part in [*path.rglob("*"), path] if path.is_dir() else [path]:
        sync(part)


@contextlib.contextmanager
def atomically(path: Path, synced: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which then replaces `path`.

    A file that is not `synced` is safe from a kill, but not from a power cut.
    """
    path = path if path.name not in ("", "..") else path.resolve()
    draft = temporary(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            if synced:
                sync_tree(draft)
                publish(draft, path)
            else:
                rename(draft, path)
    finally:
        delete(draft)


def rename(path: Path, new: Path) -> None:
    """Waits for a virus scanner or an indexer, whose open files Windows cannot rename."""
    for seconds in RENAME_WAITS:
        with contextlib.suppress(PermissionError):
            path.replace(new)
            return
        time.sleep(seconds)
    path.replace(new)


def publish(draft: Path, path: Path) -> None:
    old = temporary(path)
    if path.is_dir():  # a rename cannot replace a folder
        rename(path, old)
    rename(draft, path)
    sync(path.parent)
    delete(old)


def link(path: Path, other: Path) -> None:
    """Hard-link a file, or copy it where the file system cannot."""
    try:
        os.link(path, other)
    except OSError:
        shutil.copyfile(path, other)
        sync(other)


def remove(path: Path) -> None:
    """Delete a folder without ever leaving a part of it under its own name."""
    rename(path, doomed := temporary(path))
    delete(doomed)


def remove_temporaries(folder: Path, stem: str = "") -> None:
    """Delete what killed writers left behind, of all files or of those named `stem`."""
    for path in folder.glob(f"{TEMPORARY}*-{stem}.*" if stem else f"{TEMPORARY}*"):
        delete(path)


def delete(path: Path) -> None:
    if os.path.isdir(path) and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError from a write into a TrainloomError."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", None))
        advice = "Make room" if full else "Make the folder writable"
        if error.errno in (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR):
            advice = "Correct the path"
        raise TrainloomError(
            f"Cannot write {path}: {error.strerror or error}. "
            f"{advice} and run the same command again. What was saved before is intact."
        ) from error


@contextlib.contextmanager
def path_errors() -> Iterator[None]:
    """Turn the system's refusal of a path into a TrainloomError.

    Readers explain a missing file themselves, so one that gets here is a fault in a recipe's code.
    """
    try:
        yield
    except OSError as error:
        about_path = error.filename is not None or isinstance(error, PermissionError)
        if not about_path or isinstance(error, FileNotFoundError):
            raise
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        advice = _PATH_ADVICE.get(error.errno or 0, "Check the path")
        raise TrainloomError(f"{cause}. {advice}.") from error


def require_unused(path: Path) -> None:
    """Refuse a path that is a file or a non-empty folder, so that nothing is overwritten."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise TrainloomError(f"{path} exists already. Give --out a new or empty folder.")


def to_json(record: Mapping[str, Any]) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(_finite(record), ensure_ascii=False)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if dataclasses.is_dataclass(value):
        return _finite(vars(value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write JSON that carries the format version."""
    write_bytes(path, json.dumps({"format": FORMAT, **record}, indent=1).encode() + b"\n")


class CorruptFile(TrainloomError):
    """A stored file is missing, or is not what was written."""


def read_record(path: Path, fields: type = dict) -> dict[str, Any]:
    """`fields` is a TypedDict of what the caller relies on. Other keys are returned too."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = msgspec.convert(record.pop("format"), int)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise CorruptFile(f"{path} is missing, damaged or not Trainloom's.") from None
    if version > FORMAT:
        raise TrainloomError(
            f"{path} has format version {version}, and this Trainloom reads up to version "
            f"{FORMAT}. Upgrade Trainloom."
        )
    try:
        msgspec.convert(record, fields)
    except ValueError as error:
        cause = str(error).replace("`", "").replace("$.", "")
        raise CorruptFile(f"{path} is damaged ({cause}). Copy it again, unedited.") from None
    return record


def read_json(path: Path) -> dict[str, Any]:
    """A JSON settings file, or {} if it is absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write a folder of files atomically."""
    with atomically(folder) as draft:
        write_files(draft, files)


def write_files(draft: Path, files: Mapping[str, bytes]) -> None:
    draft.mkdir()
    for name, content in files.items():
        (draft / name).parent.mkdir(exist_ok=True)
        (draft / name).write_bytes(content)
