"""Decoding a clip, whether its audio is a file or lies inside a shard or a parquet file."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

from trainloom.audio.corpus import tar_files
from trainloom.audio.corpus.clip import Clip, Member
from trainloom.audio.decode import Audio, is_audio, read_audio
from trainloom.errors import TrainloomError
from trainloom.storage import files

_TOLD_BY_SUFFIX = (".pcm", ".mp3")  # formats whose first bytes may not show what they are


def is_seekable(member: Member) -> bool:
    """Whether it can be read without the members before it."""
    return tar_files.is_tar(member.archive) and not tar_files.is_compressed(member.archive)


def is_at_hand(clip: Clip) -> bool:
    """Whether it can be read without a download, and without unpacking a whole archive."""
    if not clip.member:
        return True
    archive = clip.member.archive
    is_local = os.path.exists(archive) and tar_files.location_of(Path(archive)) == archive
    return is_local and not tar_files.is_compressed(archive)


class Unpacker(contextlib.ExitStack):
    """Reads members in their order, and keeps the last archive open for the next one."""

    _archive = ""
    _read: Callable[[Member], bytes] | None = None

    def read(self, member: Member) -> bytes:
        if member.archive != self._archive or not self._read:
            self.close()
            self._archive, self._read = member.archive, self._open(Path(member.archive))
        return _verified(member, self._read(member))

    def _open(self, path: Path) -> Callable[[Member], bytes]:
        if not tar_files.is_tar(path.name):
            from trainloom.audio.corpus.embedded_audio import RowReader  # pyarrow is slow to import

            return self.enter_context(contextlib.closing(RowReader(path))).read
        file = self.enter_context(tar_files.open_tar(path))

        def read(member: Member) -> bytes:
            file.seek(member.position)
            return file.read(member.size)

        return read


def read_member(member: Member) -> bytes:
    if is_seekable(member):
        return _verified(member, tar_files.read_one(member))
    with Unpacker() as unpacker:
        return unpacker.read(member)


@contextlib.contextmanager
def audio_file(clip: Clip, content: bytes | None = None) -> Iterator[Path]:
    """The clip's file. A member's `content`, which is read if not given, gets a temporary one."""
    if not clip.member:
        yield Path(clip.audio)
        return
    suffix = os.path.splitext(clip.audio)[1] if is_audio(clip.audio) else ""
    content = read_member(clip.member) if content is None else content
    if sys.platform == "linux" and suffix.lower() not in _TOLD_BY_SUFFIX:
        with open(os.memfd_create("clip"), "wb") as file:  # a file on the disk costs 1 ms more
            file.write(content)
            file.flush()
            yield Path(f"/proc/self/fd/{file.fileno()}")
        return
    with tempfile.TemporaryDirectory(prefix="trainloom-") as folder:
        with files.writing(path := Path(folder, f"clip{suffix}")):
            path.write_bytes(content)
        yield path


def read_clip(clip: Clip) -> Audio:
    with audio_file(clip) as path:
        return read_audio(path, clip.start, clip.seconds, clip.channel)


def _verified(member: Member, content: bytes) -> bytes:
    if xxhash.xxh3_64_intdigest(content) != member.content:
        location = tar_files.location_of(Path(member.archive))
        raise TrainloomError(f"{location} has changed since it was listed. Run the command again.")
    return content
