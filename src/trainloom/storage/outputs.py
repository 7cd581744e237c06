"""The one rule for what commands write: an output destroys nothing.

A path that is an input, or belongs to a run or a model, is refused. Any other file that would be
replaced is first kept under another name.
"""

import contextlib
import filecmp
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.storage.files import read_json

# Paths below a run's folder. Those that do not exist yet count too, since the run will write them
# or, as with config.json, would be mistaken for something else. `model/` has its own pattern.
_RUN_PATHS = re.compile(
    r"(run|summary|parent|wandb|config|state)\.json|(metrics|skipped)\.jsonl|config\.yaml"
    r"|examples\.npz|report\.html|\.lock|model|checkpoints|samples|(assets|tensorboard)(/.*)?"
    r"|(checkpoints|samples)/(step|damaged)-.*"
)
# The same for a model or a checkpoint, ours or another toolkit's.
_MODEL_PATHS = re.compile(
    r"([^/]*config|run|state|tokenizer|vocab|special_tokens_map|added_tokens|robot)\.json"
    r"|(vocab|merges)\.txt|config\.yaml|readme\.md|[^/]*\.(safetensors|bin|model|index\.json)"
)


class Outputs:
    """`inputs` are the files and folders that a command reads. `notify` is told of each backup."""

    def __init__(
        self, inputs: Iterable[str | os.PathLike[str] | None], notify: Callable[[str], None]
    ) -> None:
        self._notify = notify
        self._inputs = {_identity(Path(path)): Path(path) for path in inputs if path}
        self._inputs.pop(None, None)

    def check_file(self, path: Path) -> None:
        self._check(path)
        if path.exists() and not path.is_file():
            raise TrainloomError(f"{path} exists already, and is not a file. Give another name.")

    def check_folder(self, path: Path) -> None:
        """A folder is written whole, so it must be new or empty."""
        self._check(path)
        files.require_unused(path)

    def write(self, path: Path, content: bytes) -> None:
        with self.staged(path) as draft:
            draft.write_bytes(content)

    @contextlib.contextmanager
    def staged(self, path: Path) -> Iterator[Path]:
        """Yields a stand-in for `path`, in an empty folder. All that is written there is moved.

        If any of it is refused, or the block fails, nothing is moved.
        """
        path = path if path.name not in ("", "..") else path.resolve()
        stage = files.temporary((path if path.is_dir() else path.parent) / "output")
        try:
            with files.writing(path):
                (stage / path.name if path.is_dir() else stage).mkdir(parents=True)
                try:
                    yield stage / path.name
                except TrainloomError as error:
                    error.args = (str(error).replace(str(stage / path.name), str(path)),)
                    raise
                for draft, target in list(self._moves(stage, path.parent)):
                    self._move(draft, target)
        finally:
            files.delete(stage)

    def _moves(self, drafts: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
        for draft in sorted(drafts.iterdir()):
            target = folder / draft.name
            if draft.is_dir() and target.is_dir():
                yield from self._moves(draft, target)
            else:
                (self.check_folder if draft.is_dir() else self.check_file)(target)
                yield draft, target

    def _move(self, draft: Path, target: Path) -> None:
        files.sync_tree(draft)
        if target.is_file() and not filecmp.cmp(draft, target, shallow=False):
            self._notify(f"The earlier {target} is kept as {_set_aside(target)}")
        files.publish(draft, target)

    def _check(self, path: Path) -> None:
        require_unowned(path)
        if source := self._input_at(path):
            place = "is" if _identity(source) == _identity(path) else "is part of"
            raise TrainloomError(
                f"{path} {place} this command's input {source}. Give the output another name."
            )

    def _input_at(self, path: Path) -> Path | None:
        """The input that is the same file, or the input folder that holds it."""
        if (identity := _identity(path)) in self._inputs:
            return self._inputs[identity]
        if not path.is_file():
            return None
        for folder in Path(os.path.realpath(path)).parents:
            # Of a run or a model, only the files that belong to it are read.
            if _identity(folder) in self._inputs and not is_run_or_model(folder):
                return self._inputs[_identity(folder)]
        if path.stat().st_nlink > 1:
            for source in self._inputs.values():
                if identity in map(_identity, source.rglob("*")):
                    return source
        return None


def require_unowned(path: Path) -> None:
    """Refuse a path that belongs to any run or model, or that cannot be made."""
    with files.path_errors(), contextlib.suppress(FileNotFoundError):
        for part in (*reversed(path.parents), path):  # too long, through a file, a loop of links
            part.stat()
    spellings = Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)
    for spelling in spellings:
        for folder in spelling.parents:
            name = spelling.relative_to(folder).as_posix().lower()
            unwritten = name.startswith("model/") and not _is_model(folder / "model")
            if (unwritten or _RUN_PATHS.fullmatch(name)) and is_run(folder):
                raise TrainloomError(f"{path} belongs to the run {folder}. Give another name.")
        if is_model_file(spelling):
            folder = spelling.parent
            raise TrainloomError(f"{path} belongs to the model {folder}. Give another name.")


def is_run(folder: Path) -> bool:
    """The transcript of a run.wav is a run.json too, so the name is not enough."""
    record = folder / "run.json"
    return os.path.isfile(record) and (
        (folder / "examples.npz").exists() or "format" in read_json(record)
    )


def is_run_or_model(folder: Path) -> bool:
    """Readers of data pass over such folders, so that a run may lie inside its own data."""
    return is_run(folder) or _is_model(folder)


def is_model_file(path: Path) -> bool:
    if not _is_model(path.parent):
        return False
    assets = read_json(path.with_name("config.json")).get("assets")
    names = [str(name).lower() for name in assets] if isinstance(assets, list) else []
    return path.name.lower() in names or bool(_MODEL_PATHS.fullmatch(path.name.lower()))


def distinct(stems: Sequence[str], suffix: str) -> list[str]:
    """A file name for each stem, unique even where case and Unicode's normal forms are ignored.

    The first of several alike keeps its name, and the others get a number that none has.
    """
    folders = {_folded(str(folder)) for stem in stems for folder in Path(stem).parents}
    wanted, taken, names = {_folded(stem + suffix) for stem in stems}, folders, []
    last_number: dict[str, int] = {}
    for stem in stems:
        name, key = stem + suffix, _folded(stem)
        while _folded(name) in taken or (name != stem + suffix and _folded(name) in wanted):
            last_number[key] = last_number.get(key, 1) + 1
            name = f"{stem}-{last_number[key]}{suffix}"
        taken.add(_folded(name))
        names.append(name)
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _is_model(folder: Path) -> bool:
    descriptions = "config.json", "state.json", "config.yaml"
    return any(os.path.isfile(folder / name) for name in descriptions) and any(
        itertools.chain(folder.glob("*.safetensors"), folder.glob("pytorch_model*.bin"))
    )


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, and None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _set_aside(path: Path) -> Path:
    """Rename a file to NAME.N.bak, a suffix that no corpus reader takes."""
    number = 1
    while True:
        backup = path.with_name(f"{path.name}.{number}.bak")
        try:
            backup.touch(exist_ok=False)  # claims the name, even against another process
            return path.replace(backup)
        except FileExistsError:
            number += 1
