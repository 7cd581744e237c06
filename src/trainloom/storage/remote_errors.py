"""Why a request to a store failed, and the cure. A library's own text is never passed on."""

import errno
import os
import re

from trainloom.errors import TrainloomError

_PACKAGES = {
    "s3": "'trainloom[s3]'",
    "s3a": "'trainloom[s3]'",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "sftp": "paramiko",
    "ssh": "paramiko",
}
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
_DISK_ERRORS = (errno.ENOSPC, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


class StoreError(TrainloomError):
    """A request to a store failed."""


class NotFound(StoreError):
    """The store answered that it has no such file."""


class Unreachable(StoreError):
    """A failure that may pass: no connection, a timeout, a broken reply or a server's error."""


class ShortRead(Exception):
    """A reply was not as long as the range that was asked for."""


def protocol_of(name: str) -> str:
    """Empty for a path. A single letter is a Windows drive."""
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", name)
    return match[1] if match else ""


def explain(error: Exception, url: str) -> StoreError:
    if isinstance(error, StoreError):
        return error
    # s3fs and fsspec's HTTP raise built-in errors from ones that say more.
    cause, protocol = error.__cause__ or error, protocol_of(url)
    kind, (status, code) = type(cause).__name__, _reply(cause)
    if isinstance(error, ImportError):
        package = _PACKAGES.get(protocol, f"'fsspec[{protocol.replace('https', 'http')}]'")
        return StoreError(f"{protocol}:// needs another package. Run `pip install {package}`.")
    if isinstance(error, ValueError) and str(error).startswith("Protocol not known"):
        return StoreError(f"{protocol}:// is not a protocol that fsspec knows. Check the URL.")
    if kind in _NO_CREDENTIALS:
        return StoreError(
            f"There are no credentials for {url}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a public bucket, set FSSPEC_S3_ANON=true."
        )
    if isinstance(error, PermissionError) or status in (401, 403):
        cure = "the credentials in the environment, and what they allow"
        return StoreError(
            f"Access to {url} is denied. Check {cure if protocol else 'its permissions'}."
        )
    if code == "NoSuchBucket":
        return StoreError(
            f"The bucket of {url} does not exist. Create it, or check its name and "
            "AWS_ENDPOINT_URL."
        )
    if status == 404 or isinstance(cause, FileNotFoundError):
        return NotFound(f"{url} does not exist. Check its name.")
    if isinstance(error, ShortRead) or status == 416:
        return Unreachable(
            f"{url} did not give the bytes asked for. It has changed, or its server cannot send "
            "a part of a file. Run the same command again, or download it first."
        )
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return StoreError(f"{url}: {os.strerror(error.errno)}. Check the path and its disk.")
    is_refusal = 300 <= status < 500 and status not in (408, 409, 429) and code != "RequestTimeout"
    if is_refusal or kind in ("ParamValidationError", "ValueError"):
        return StoreError(
            f"The request for {url} was refused ({code or status or kind}). Check the URL, and "
            "the store's endpoint, region and credentials in the environment."
        )
    return Unreachable(
        f"Cannot reach {url} ({code or status or kind}). Check the network and the store's "
        "address, and run the same command again."
    )


def _reply(error: BaseException) -> tuple[int, str]:
    """The HTTP status and S3's error code, from botocore or aiohttp. 0 without a reply."""
    response = getattr(error, "response", None)
    if not isinstance(response, dict):
        status = getattr(error, "status", 0)
        return status if isinstance(status, int) else 0, ""
    code = str(response.get("Error", {}).get("Code") or "")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, code if code.isalpha() else ""
