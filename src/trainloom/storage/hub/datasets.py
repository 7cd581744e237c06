"""A data set's name as its files, and a local folder that holds those files alone."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from trainloom.errors import TrainloomError, suggest
from trainloom.storage import files, holds, locks
from trainloom.storage.cache import entry
from trainloom.storage.hub import client
from trainloom.storage.hub.cards import read_configs
from trainloom.storage.hub.snapshots import Snapshot, resolve
from trainloom.storage.remote_copy import Pointer, read_pointer, write_pointer


class PlacedFiles(list[str]):
    """Files to download, some of which get another path in the local folder."""

    def __init__(self, places: Mapping[str, str]) -> None:
        super().__init__(places)
        self.places = places


def resolve_dataset(name: str, tags: Sequence[str] = ()) -> Snapshot:
    """Like `resolve`, but what follows the repository may also be the name of a subset."""
    snapshot = resolve(name, "dataset", tags)
    if not (subset := snapshot.name.folder):
        return snapshot
    whole, configs = snapshot.at(""), read_configs(snapshot)
    if listed := {path for paths in configs.get(subset, {}).values() for path in paths}:
        if all(path.startswith(f"{subset}/") for path in listed):
            return snapshot
        # Files that no subset lists may still be needed, as the audio that a manifest names.
        claimed = {
            path for splits in configs.values() for paths in splits.values() for path in paths
        }
        return whole.only(path for path in whole.files if path in listed or path not in claimed)
    if snapshot.files:
        return snapshot
    # As `mn` in audio/mn/ and transcript/mn/, or in train.mn.jsonl.
    folder, word = map(re.escape, posixpath.split(subset))
    in_path = re.compile(rf"(^|/){folder and folder + '/'}({word}/|([^/]*[_.-])?{word}[_.-][^/]*$)")
    if named := list(filter(in_path.search, whole.files)):
        return whole.only(named)
    known = [*configs, *sorted({path.rpartition("/")[0] for path in whole.files} - {""})]
    advice = suggest(subset, known) if known else f"Give {snapshot.name._replace(folder='')} alone."
    raise TrainloomError(f"{snapshot.repository} has no subset or folder {subset}. {advice}")


def download_dataset(snapshot: Snapshot, streamed: Collection[str] = ()) -> Path:
    """A folder of links to the snapshot's files, with pointers for `streamed` ones not at hand.

    Readers take all that a folder holds, and the Hub's cache may hold other subsets too.
    """
    source = snapshot.root / snapshot.folder
    pointers = {
        file: _pointer(snapshot, file) for file in streamed if not (source / file).is_file()
    }
    snapshot.only(file for file in snapshot.files if file not in pointers).download()
    links = {snapshot.places.get(file, file): file for file in snapshot.files}
    holds.use(parent := entry("hub", str(source), links, sorted(pointers)))
    folder = parent / (snapshot.name.folder or snapshot.repository).rpartition("/")[2]
    with locks.acquire(parent.with_suffix(".lock")), files.writing(folder):
        if pointers and not folder.exists():  # nothing, but the client then keeps the listing
            client.download(snapshot.name, "dataset", snapshot.commit, [])
        for place, file in links.items():
            if file in pointers:
                if read_pointer(folder / place) != pointers[file]:
                    write_pointer(folder / place, pointers[file])
            elif not (link := folder / place).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                if os.name == "nt":  # where symbolic links need a privilege
                    files.link((source / file).resolve(), link)
                else:
                    link.symlink_to(source / file)
    return folder


def _pointer(snapshot: Snapshot, file: str) -> Pointer:
    path = snapshot.path_in_repository(file)
    url = f"hf://datasets/{snapshot.repository}@{snapshot.commit}/{path}"
    return Pointer(url, *snapshot.tree[path])
