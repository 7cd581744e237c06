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
    return bool(_NAME.fullmatch(name)) and not os.path.exists(name.split("/")[0])


def absolute_if_path(name: str, *built_in: str) -> str:
    """Make a path absolute. Hub names and `built_in` names stay as they are."""
    return name if name in built_in or is_hub_name(name) else os.path.abspath(name)


def model_path(name: str, choose: Choose) -> Path:
    """The local path of a model that is given by its Hub name or by its path."""
    return fetch(name, "model", choose) if is_hub_name(name) else Path(name)


def fetch(name: str, repo_type: Literal["dataset", "model"], choose: Choose, *part: str) -> Path:
    """The path of a local copy. A complete copy is reused, so a run needs no network to resume.

    `part` names the selection of files, where one repository is fetched in several parts.
    """
    owner, repository, *folder = _PREFIX.sub("", name, 1).split("/")
    cache_file = (
        cache_folder() / "hub" / f"{digest(repo_type, owner, repository, folder, *part):016x}.json"
    )
    copy = read_cached_json(cache_file)
    if not (copy and all(Path(copy["root"], file).is_file() for file in copy["files"])):
        root, chosen = _download(name, f"{owner}/{repository}", "/".join(folder), repo_type, choose)
        copy = {"root": root, "files": chosen}
        files.write_bytes(cache_file, json.dumps(copy).encode())
    return Path(copy["root"], *folder)


def read_json(path: Path) -> dict[str, Any]:
    """A repository's JSON settings file, or {} if it is absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _download(
    name: str, repository: str, folder: str, repo_type: str, choose: Choose
) -> tuple[str, list[str]]:
    import huggingface_hub as hub

    prefix = folder and folder + "/"
    try:
        repo_files = hub.list_repo_files(repository, repo_type=repo_type)
        inside = [file.removeprefix(prefix) for file in repo_files if file.startswith(prefix)]
        if not (chosen := [prefix + file for file in choose(inside)]):
            raise TrainloomError(f"{name} has no files that can be used. Check the name.")
        patterns = [prefix + "*"] if len(chosen) == len(inside) else chosen
        root = hub.snapshot_download(repository, repo_type=repo_type, allow_patterns=patterns)
        return str(root), chosen
    except TrainloomError:
        raise
    except Exception as error:  # the client lets the errors of its HTTP library through
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise TrainloomError(
            f"{name} does not exist here, and the Hugging Face Hub did not give it ({cause}). "
            "Check the name and the network. A gated or private one needs HF_TOKEN."
        ) from None
