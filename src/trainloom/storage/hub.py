"""Data sets and models that are given by their name on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.storage.cache import cache_folder, digest, read_cached_json

_PREFIX = re.compile(r"hf://(datasets/)?")
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(/\w[\w.=-]*)*", re.ASCII)

Choose = Callable[[list[str]], Sequence[str]]  # from a repository's files, those to download


def is_hub_name(name: str) -> bool:
    """OWNER/NAME, perhaps with a folder after it. Where a folder OWNER exists, it is a path."""
    if prefix := _PREFIX.match(name):
        return bool(_NAME.fullmatch(name[prefix.end() :]))
    return bool(_NAME.fullmatch(name)) and not Path(name.split("/")[0]).exists()


def absolute_if_path(name: str, *built_in: str) -> str:
    """A path in a form that holds from any folder. Other names stay as they are."""
    return name if name in built_in or is_hub_name(name) else os.path.abspath(name)


def model_path(name: str, choose: Choose) -> Path:
    """Of a model that is given by its Hub name or by its path."""
    return fetch(name, "model", choose) if is_hub_name(name) else Path(name)


def fetch(name: str, kind: Literal["dataset", "model"], choose: Choose, *part: str) -> Path:
    """A local copy. Once it is whole it is used as it is, so a run needs no network to resume.

    `part` names the choice, where one repository is fetched in several.
    """
    owner, repository, *folder = _PREFIX.sub("", name, 1).split("/")
    memo = cache_folder() / "hub" / f"{digest(kind, owner, repository, folder, *part):016x}.json"
    copy = read_cached_json(memo)
    if not (copy and all(Path(copy["root"], file).is_file() for file in copy["files"])):
        root, chosen = _download(name, f"{owner}/{repository}", "/".join(folder), kind, choose)
        copy = {"root": root, "files": chosen}
        files.write_bytes(memo, json.dumps(copy).encode())
    return Path(copy["root"], *folder)


def read_json(path: Path) -> dict[str, Any]:
    """One of a repository's files of settings. It is empty if absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _download(
    name: str, repository: str, folder: str, kind: str, choose: Choose
) -> tuple[str, list[str]]:
    import huggingface_hub as hub

    prefix = folder and folder + "/"
    try:
        every = hub.list_repo_files(repository, repo_type=kind)
        inside = [file.removeprefix(prefix) for file in every if file.startswith(prefix)]
        if not (chosen := [prefix + file for file in choose(inside)]):
            raise TrainloomError(f"{name} has no files that can be used. Check the name.")
        patterns = [prefix + "*"] if len(chosen) == len(inside) else chosen
        return str(
            hub.snapshot_download(repository, repo_type=kind, allow_patterns=patterns)
        ), chosen
    except TrainloomError:
        raise
    except Exception as error:  # the client lets the errors of its HTTP library through
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TrainloomError(
            f"{name} does not exist here, and the Hugging Face Hub did not give it ({cause}). "
            "Check the name and the network. A gated or private one needs HF_TOKEN."
        ) from None
