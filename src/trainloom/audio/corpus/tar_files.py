"""Tar shards, on the disk or in a store: what each holds, and the bytes of its members."""

import contextlib
import gzip
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import xxhash

from trainloom import limits
from trainloom.audio.corpus.clip import Member
from trainloom.audio.decode import is_audio
from trainloom.errors import TrainloomError
from trainloom.storage import remote
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry
from trainloom.storage.hashes import statuses
from trainloom.storage.records import Records
from trainloom.storage.remote_copy import read_pointer

SUFFIXES = (".tar", ".tar.gz", ".tgz")
TEXT_SUFFIXES = (".txt", ".text", ".lab", ".json")
_VERSION = 1


class Contents(NamedTuple):
    location: str  # the shard's path or URL, for messages
    audio: dict[str, Member]  # by name, in the shard's order
    texts: dict[str, bytes]


def is_tar(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_compressed(name: str) -> bool:
    return not name.lower().endswith(".tar")


def scan(path: Path) -> Arrays:
    """Reads the shard once, from end to end. The result is kept until the shard changes."""
    identity = read_pointer(path) or [os.path.abspath(path), statuses([str(path)]).tolist()]

    def build(out: Appender) -> dict[str, Any]:
        Records(_members(path)).save(out, "members")
        return {}

    return Arrays.cached(entry("shards", _VERSION, identity), build)


def contents_of(path: Path) -> Contents:
    contents = Contents(location_of(path), {}, {})
    for name, *fields in Records[list[Any]].stored(scan(path), "members"):
        if is_audio(name):
            contents.audio[name] = Member(str(path), *fields)
        else:
            contents.texts[name] = fields[0].encode("latin-1")
    return contents


def location_of(path: Path) -> str:
    return pointer.url if (pointer := read_pointer(path)) else str(path)


@contextlib.contextmanager
def open_tar(path: Path) -> Iterator[IO[bytes]]:
    """The uncompressed bytes. Turns the errors of opening and of reading into `TrainloomError`."""
    pointer = read_pointer(path)
    try:
        with remote.open_file(pointer.url) if pointer else path.open("rb", 1 << 20) as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_compressed(path.name) else file
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        if cause := getattr(error, "strerror", None):
            raise TrainloomError(f"{path}: {cause}. Restore it, or make it readable.") from None
        raise TrainloomError(
            f"{location_of(path)} is cut off, damaged or not a tar file. Copy it again."
        ) from None


def read_one(member: Member) -> bytes:
    """A member of an uncompressed shard, in one request."""
    if pointer := read_pointer(path := Path(member.archive)):
        return remote.read_range(pointer.url, member.position, member.position + member.size)
    with open_tar(path) as file:
        file.seek(member.position)
        return file.read(member.size)


class _Header(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Any:
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError from None


def _members(path: Path) -> Iterator[list[Any]]:
    """[name, position, size, hash] for audio, and [name, content] for text."""
    seen: dict[str, list[Any]] = {}
    with (
        open_tar(path) as file,
        tarfile.open(fileobj=file, mode="r:", tarinfo=_Header, encoding="utf-8") as archive,
    ):
        for header in archive:
            name = posixpath.normpath(header.name)
            is_text = name.lower().endswith(TEXT_SUFFIXES)
            if posixpath.basename(name).startswith(".") or not (is_text or is_audio(name)):
                continue
            if name in seen:
                raise TrainloomError(
                    f"{location_of(path)} holds {name} twice. Give each sample its own key."
                )
            limit = limits.MAX_LINE_BYTES if is_text else limits.MAX_MEMBER_BYTES
            if header.size > limit:
                where, size = f"{location_of(path)}/{name}", f"{limit // limits.MIB:,} MiB"
                raise limits.exceeded(where, "the file", size, "Unpack the archive")
            if header.islnk() and (target := seen.get(posixpath.normpath(header.linkname))):
                seen[name] = target
            elif header.isreg() and not header.issparse():
                if len(content := file.read(header.size)) < header.size:
                    raise EOFError
                audio = [header.offset_data, header.size, xxhash.xxh3_64_intdigest(content)]
                seen[name] = [content.decode("latin-1")] if is_text else audio
            else:
                raise TrainloomError(
                    f"{location_of(path)}/{name} is a link or a sparse file, not the file itself. "
                    "Pack the shard with `tar --dereference`."
                )
            yield [name, *seen[name]]
