"""The calls to huggingface_hub. Each works from its cache when the Hub cannot be reached."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainloom.errors import TrainloomError
from trainloom.storage import messages
from trainloom.storage.hub.names import HubName, RepoType


class RemoteFile(NamedTuple):
    size: int  # bytes
    blob: str  # its name in the cache, which commits with the same content share


def is_offline() -> bool:
    from huggingface_hub import is_offline_mode

    return is_offline_mode()


def repository_cache(repository: str, repo_type: RepoType) -> Path:
    from huggingface_hub import constants

    folder = f"{repo_type}s--{repository.replace('/', '--')}"
    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / folder


def find_commit(name: HubName, repo_type: RepoType, revisions: Sequence[str]) -> str:
    """The commit of the first of these revisions that the repository has."""
    from huggingface_hub import HfApi, errors

    look_up = functools.partial(HfApi().resolve_revision, name.repository, repo_type=repo_type)
    with _explaining(name):
        try:
            for revision in revisions:
                with contextlib.suppress(errors.RevisionNotFoundError):
                    return look_up(revision=revision, local_files_only=is_offline()).resolved
        except Exception:  # no network, a proxy that refuses, or no token on this machine
            for revision in revisions:
                with contextlib.suppress(errors.RevisionResolutionError):
                    return look_up(revision=revision, local_files_only=True).resolved
            raise
    raise TrainloomError(
        f"{name.repository} has no revision {revisions[-1]}. Give a branch, a tag or a commit."
    )


@functools.lru_cache(maxsize=16)
def list_files(
    name: HubName, repo_type: RepoType, commit: str, cache: Path
) -> dict[str, RemoteFile]:
    """All files of the repository. `cache` is its `repository_cache`."""
    from huggingface_hub import HfApi, RepoFile, errors, get_cached_repo_tree

    repository = name.repository
    with _explaining(name):
        try:
            tree = get_cached_repo_tree(repository, repo_type=repo_type, revision=commit)
        except errors.CachedRepoTreeNotFoundError:
            try:
                entries = HfApi().list_repo_tree(
                    repository, recursive=True, revision=commit, repo_type=repo_type
                )
                tree = [entry for entry in entries if isinstance(entry, RepoFile)]
            except Exception:
                if not (cached := _cached_files(cache / "snapshots" / commit)):
                    raise
                if repo_type == "dataset":
                    messages.warn_once(
                        f"Using the cached files of {repository}. The Hub may have more."
                    )
                return cached
    return {
        file.path: RemoteFile(file.size, file.lfs.sha256 if file.lfs else file.blob_id)
        for file in tree
    }


def download(name: HubName, repo_type: RepoType, commit: str, patterns: list[str]) -> None:
    from huggingface_hub import snapshot_download

    with _explaining(name):
        snapshot_download(
            name.repository, repo_type=repo_type, revision=commit, allow_patterns=patterns
        )


def download_file(name: HubName, repo_type: RepoType, commit: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _explaining(name):
        return Path(hf_hub_download(name.repository, file, repo_type=repo_type, revision=commit))


def _cached_files(snapshot: Path) -> dict[str, RemoteFile]:
    """What was downloaded file by file, as transformers does, comes without a listing."""
    return {
        path.relative_to(snapshot).as_posix(): RemoteFile(path.stat().st_size, path.resolve().name)
        for path in snapshot.rglob("*")
        if path.is_file()
    }


@contextlib.contextmanager
def _explaining(name: HubName) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client lets the errors of its HTTP library through
        if is_offline():
            raise TrainloomError(
                f"{name} does not exist here or in the Hugging Face cache, and HF_HUB_OFFLINE "
                "is set. Check the name, or run the command once with the network."
            ) from None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        cause = re.sub(r"(?<=Bearer )\S+|(?<=://)[^/\s]+(?=@)", "***", cause)
        raise TrainloomError(
            f"{name} does not exist here, and the Hugging Face Hub did not give it ({cause}). "
            "Check the name and the network. A gated or private one needs HF_TOKEN."
        ) from None
