"""A Hub name as the files of one commit, and their download."""

import glob
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from rich.filesize import decimal

from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.storage import messages
from trainloom.storage.hub import client, pins
from trainloom.storage.hub.client import RemoteFile
from trainloom.storage.hub.names import HubName, RepoType


@dataclass(frozen=True)
class Snapshot:
    """Some files of a repository at one commit. Only `read` and `download` fetch any."""

    name: HubName
    repo_type: RepoType
    commit: str
    tree: Mapping[str, RemoteFile] = field(repr=False)  # the whole repository
    folder: str = ""
    files: Mapping[str, int] = field(default_factory=dict, repr=False)  # sizes, from `folder`
    # Of a data set: the path under which a reader should see a file, where that is not its own.
    places: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def repository(self) -> str:
        return self.name.repository

    @property
    def root(self) -> Path:
        """Where the repository is cached. Other programs put files of this commit there too."""
        return client.repository_cache(self.repository, self.repo_type) / "snapshots" / self.commit

    def at(self, folder: str) -> "Snapshot":
        """All files under a folder of the repository."""
        prefix = folder and f"{folder}/"
        inside = sorted(path for path in self.tree if path.startswith(prefix))
        sizes = {path.removeprefix(prefix): self.tree[path].size for path in inside}
        return replace(self, folder=folder, files=sizes)

    def only(self, chosen: Iterable[str]) -> "Snapshot":
        chosen = list(chosen)
        if absent := [file for file in chosen if file not in self.files]:
            raise TrainloomError(f"{self.name} lacks {abridge(absent, 3)}. Upload it again.")
        return replace(self, files={file: self.files[file] for file in chosen})

    def path_in_repository(self, file: str) -> str:
        return posixpath.join(self.folder, file)

    def read(self, file: str) -> Path:
        """The local copy of one small file, such as a config."""
        path = self.path_in_repository(file)
        return client.download_file(self.name, self.repo_type, self.commit, path)

    def download(self) -> Path:
        """The local copy of `folder`. Files that are there already need no network."""
        root, paths = self.root, list(map(self.path_in_repository, self.files))
        if missing := [path for path in paths if not (root / path).is_file()]:
            if client.is_offline():
                raise TrainloomError(
                    f"The Hugging Face cache lacks {abridge(missing, 3)} of {self.name}, and "
                    "HF_HUB_OFFLINE is set. Run the command once with the network."
                )
            self._announce(missing)
            client.download(self.name, self.repo_type, self.commit, _patterns(paths, self.tree))
            if absent := [path for path in missing if not (root / path).is_file()]:
                raise TrainloomError(
                    f"{abridge(absent, 3)} of {self.name} did not download. Check the network."
                )
        return root / self.folder

    def _announce(self, missing: Sequence[str]) -> None:
        """State the size of a download, or refuse it if the disk cannot hold it."""
        cache = client.repository_cache(self.repository, self.repo_type)
        blobs = {self.tree[path] for path in missing}
        needed = sum(size for size, blob in blobs if not (cache / "blobs" / blob).is_file())
        free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
        if needed > free:
            raise TrainloomError(
                f"{self.name} needs {decimal(needed)}, and the disk of {cache.parent} has "
                f"{decimal(free)} free. Make room, or set HF_HUB_CACHE to a folder on another disk."
            )
        messages.note(
            f"Downloading {decimal(needed)} in {pluralize(len(missing), 'file')} of {self.name}, "
            f"at commit {self.commit[:7]}."
        )


def resolve(name: str, repo_type: RepoType, tags: Sequence[str] = ()) -> Snapshot:
    """The files that a name covers: none, if what follows the repository is no folder or file.

    Without a revision in the name, the first of `tags` that exists is preferred to the main branch.
    """
    parsed = HubName.parse(name)
    commits, key = pins.current().commits, pins.key(parsed, repo_type)
    if not (commit := commits.get(key)):
        revisions = [parsed.git_revision] if parsed.revision else [*tags, "main"]
        if pins.is_legacy(parsed):
            revisions = [pins.legacy_commit(parsed, repo_type) or "main"]
        commit = commits[key] = client.find_commit(parsed, repo_type, revisions)
    cache = client.repository_cache(parsed.repository, repo_type)
    tree = client.list_files(parsed._replace(folder=""), repo_type, commit, cache)
    snapshot = Snapshot(parsed, repo_type, commit, tree)
    if parsed.folder in tree:
        folder, file = posixpath.split(parsed.folder)
        return snapshot.at(folder).only([file])
    return snapshot.at(parsed.folder)


def _patterns(chosen: Sequence[str], tree: Iterable[str]) -> list[str]:
    """Few globs for exactly these files, since the client tries every glob on every file."""

    def widest_first(path: str) -> Iterator[str]:
        file = PurePosixPath(path)
        for depth in range(len(file.parts)):
            folder = glob.escape("".join(f"{part}/" for part in file.parts[:depth]))
            yield f"{folder}*"
            yield from [f"{folder}*{glob.escape(file.suffix)}"] if file.suffix else []
        yield glob.escape(path)

    too_wide = {pattern for path in set(tree) - set(chosen) for pattern in widest_first(path)}
    return sorted({next(p for p in widest_first(path) if p not in too_wide) for path in chosen})
