"""Files in an object store or any other fsspec file system, with every request retried.

Credentials come from the environment. No message quotes a library's error, which may hold one.
"""

import io
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, TypeVar

from trainloom.storage import files
from trainloom.storage.remote_errors import NotFound as NotFound
from trainloom.storage.remote_errors import ShortRead, explain, protocol_of
from trainloom.storage.remote_errors import StoreError as StoreError
from trainloom.storage.remote_errors import Unreachable as Unreachable

T = TypeVar("T")
BACKOFF_SECONDS: tuple[float, ...] = (0.25, 0.5, 1.0)  # before each retry
CONNECT_SECONDS, SILENCE_SECONDS, UPLOAD_SILENCE_SECONDS = 5.0, 8.0, 60.0
BUFFER_BYTES, MAX_REQUEST_BYTES = 4 << 20, 32 << 20

# A secret key may hold slashes. A port is no password, and abfs://container@account has none.
_PASSWORD = re.compile(r"://[^/@:\[]*:(?!\d+/)[^@]*@|https?://[^/]*@", re.IGNORECASE)
_VERSION_KEYS = (
    *("ETag", "etag", "blob_id"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "created"),
)


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int
    version: str  # changes when the content does; empty if the store keeps nothing of the kind


def is_url(name: str) -> bool:
    return bool(protocol_of(name))


def check_url(url: str) -> None:
    """Refuse a URL that carries credentials, since URLs are printed and stored in the run."""
    has_query = re.search(r"://[^?]*\?.*=", url)
    if has_query or _PASSWORD.search(url):
        secret = "a query, which may be a signature" if has_query else "a password or a token"
        raise StoreError(
            f"A URL holds {secret}, and would be stored with the run. Take it out, and give "
            "credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def join(url: str, name: str) -> str:
    return f"{url.rstrip('/')}/{name}"


def stays_inside(name: str) -> bool:
    """Whether a relative name is inside the folder that it is joined to, on every platform."""
    parts = re.split(r"[/\\]", name)
    has_drive = any(PureWindowsPath(part).drive for part in parts)
    return not has_drive and "\0" not in name and not {"", ".", ".."} & set(parts)


def list_files(url: str) -> dict[str, RemoteFile]:
    """Every file under a prefix by relative name, sorted. For a file's URL, that file.

    Empty if nothing is there. Names that would leave the folder are left out.
    """

    def find(filesystem: Any, path: str) -> dict[str, RemoteFile]:
        if (info := filesystem.info(path))["type"] != "directory":
            return {path.rpartition("/")[2]: _describe(url, info)}
        prefix, found = path.rstrip("/") + "/", filesystem.find(path, detail=True)
        infos = {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
        return {name: _describe(join(url, name), infos[name]) for name in sorted(infos)}

    try:
        return {name: file for name, file in _request(url, find).items() if stays_inside(name)}
    except NotFound:
        return {}


def stat(url: str) -> RemoteFile:
    if (info := _request(url, lambda fs, path: fs.info(path)))["type"] == "directory":
        raise StoreError(f"{url} is a folder. Name a file in it.")
    return _describe(url, info)


def read_range(url: str, start: int, stop: int) -> bytes:
    """Exactly `stop - start` bytes. Any thread or process may call it."""

    def read(filesystem: Any, path: str) -> bytes:
        content: bytes = filesystem.cat_file(path, start=start, end=stop)
        if len(content) != stop - start:
            raise ShortRead
        return content

    return _request(url, read) if stop > start else b""


def open_file(url: str) -> BinaryIO:
    """A seekable, buffered file, read by ranged requests."""
    return io.BufferedReader(_RangeReader(stat(url)), BUFFER_BYTES)


def download(url: str, path: Path) -> None:
    """Afterwards `path` is one whole version of the file, or what it was before."""
    file = stat(url)
    with files.atomically(path) as draft, draft.open("wb") as target:
        shutil.copyfileobj(_RangeReader(file), target, MAX_REQUEST_BYTES)
        if file.size > MAX_REQUEST_BYTES and stat(url) != file:
            raise StoreError(f"{url} changed while it was read. Run the same command again.")


def upload(path: Path, url: str) -> None:
    """Object stores show the file once it is whole. Others, such as a drive, may show a part."""
    _request(url, lambda fs, target: fs.put_file(str(path), target), uploading=True)


def delete(url: str) -> None:
    _request(url, lambda fs, path: fs.rm_file(path))


class _RangeReader(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self.name, self._size, self._position = file.url, file.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("Cannot seek to before the start of a file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + min(len(buffer), MAX_REQUEST_BYTES), self._size)
        content = read_range(self.name, self._position, stop)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:  # the inherited one would make a request for every 8 kB
        return b"".join(iter(lambda: self.read(MAX_REQUEST_BYTES), b""))


def _describe(url: str, info: dict[str, Any]) -> RemoteFile:
    if info.get("size") is None:
        raise StoreError(f"The server does not give the size of {url}. Download it first.")
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    return RemoteFile(url, int(info["size"]), str(version).strip('"'))


def _request(url: str, action: Callable[[Any, str], T], uploading: bool = False) -> T:
    """Call `action(filesystem, path)`, again after a failure that may pass."""
    pauses = list(BACKOFF_SECONDS)
    while True:
        try:
            return action(*_filesystem(url, uploading))
        except Exception as error:  # each backend has errors of its own
            failure = explain(error, url)
        if not (isinstance(failure, Unreachable) and pauses):
            raise failure  # outside of `except`, so that the library's error is not attached
        time.sleep(pauses.pop(0))


def _filesystem(url: str, uploading: bool) -> tuple[Any, str]:
    """fsspec keeps one instance for each process and set of options."""
    import fsspec

    protocol = protocol_of(url) or "file"
    is_s3, options = protocol in ("s3", "s3a"), dict[str, Any](use_listings_cache=False)
    if protocol == "file":
        options["auto_mkdir"] = True  # `makedirs` is no substitute: on S3 it creates the bucket
    if is_s3:
        options["max_concurrency"] = 4  # parts of 50 MB in memory
        options["config_kwargs"] = {
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": UPLOAD_SILENCE_SECONDS if uploading else SILENCE_SECONDS,
            "retries": {"total_max_attempts": 1},
        }
    filesystem, path = fsspec.url_to_fs(url, **options)
    if is_s3:
        # Nested in botocore's, its retries would take minutes. An upload needs them for its parts.
        filesystem.retries = 3 if uploading else 1
    return filesystem, path
