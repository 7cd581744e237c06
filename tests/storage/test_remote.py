import io
import multiprocessing
import random
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import fsspec
import pytest

from tests.s3 import CREDENTIALS, closed_port
from tests.support import make
from trainloom.storage import remote

CONTENT = random.Random(0).randbytes(100_000)


@pytest.fixture
def url(s3):
    s3.put({"data/a.bin": CONTENT})
    return f"{s3.url}/data/a.bin"


@pytest.fixture
def new_client(s3):
    """A client keeps the environment that it was made in."""
    forget = fsspec.get_filesystem_class("s3").clear_instance_cache
    forget()
    yield
    forget()


def failure(action, *arguments):
    """The whole traceback of a StoreError, which holds no credential."""
    with pytest.raises(remote.StoreError) as caught:
        action(*arguments)
    assert caught.value.__context__ is None
    text = "".join(traceback.format_exception(caught.value))
    assert not any(secret in text for secret in (*CREDENTIALS, "hunter2"))
    return text


def test_a_url_has_a_protocol():
    assert all(map(remote.is_url, ["s3://b/k", "gs://b", "file:///a", "git+ssh://a"]))
    assert not any(map(remote.is_url, ["a/b", "C://data", "C:\\data", "a/s3://b", "s3:/b"]))


@pytest.mark.parametrize(
    "secret_url",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:/hunter2/+@bucket/a",
        "sftp://:hunter2@host/a",
        "https://hunter2@host/a",
        "https://host/a?X-Amz-Signature=hunter2",
        "az://container/a?sv=1&sig=hunter2",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(secret_url):
    assert "environment" in failure(remote.check_url, secret_url)


def test_urls_without_credentials_pass():
    for url in "s3://b/a@2x", "http://host:9000/a@b", "abfs://box@account/a", "sftp://me@host:22/a":
        remote.check_url(url)


def test_a_listing_is_whole_fresh_and_stays_inside_the_folder(s3):
    names = [f"{folder}{index}.txt" for folder in ("", "deep/ö r/") for index in range(4)]
    outside = [
        "data/../up",
        "data//root",
        "data/a\\..\\..\\up",
        "data/C:/up",
        "data/deep/",
        "data2",
    ]
    s3.put(dict.fromkeys([*(f"data/{name}" for name in names), *outside], b"abc"))
    s3.proxy.page_size = 3
    before = remote.list_files(f"{s3.url}/data/")
    assert list(before) == names
    assert s3.proxy.count("GET", "continuation-token") >= 3
    assert remote.read_range(before[names[-1]].url, 0, 3) == b"abc"

    s3.put({"data/0.txt": b"xyz", "data/new": b""})
    after = remote.list_files(f"{s3.url}/data")
    assert [name for name in after if after[name] != before.get(name)] == ["0.txt", "new"]
    assert remote.list_files(f"{s3.url}/data/0.txt") == {"0.txt": after["0.txt"]}
    assert "data/new" in remote.list_files(s3.url)
    assert remote.list_files(f"{s3.url}/dat") == {}


def test_a_path_is_a_store_too(tmp_path):
    source, store = make(tmp_path, {"a": CONTENT}) / "a", str(tmp_path / "store")
    assert remote.list_files(store) == {}
    remote.upload(source, remote.join(store, "deep/b"))
    remote.download(remote.list_files(store)["deep/b"].url, tmp_path / "c")
    assert (tmp_path / "c").read_bytes() == CONTENT
    remote.delete(remote.join(store, "deep/b"))
    assert remote.list_files(store) == {}


def test_dropped_connections_are_retried(s3, url, tmp_path):
    def dropping(action, *arguments):
        s3.proxy.drops = 2
        result = action(*arguments)
        assert s3.proxy.drops == 0
        return result

    assert list(dropping(remote.list_files, f"{s3.url}/data")) == ["a.bin"]
    assert dropping(remote.read_range, url, 10, 5000) == CONTENT[10:5000]
    dropping(remote.download, url, tmp_path / "a")
    dropping(remote.upload, tmp_path / "a", f"{s3.url}/copy")
    assert s3.get("copy") == CONTENT


@pytest.mark.full
def test_a_large_upload_repeats_only_the_parts_that_were_dropped(s3, tmp_path):
    content = random.Random(0).randbytes(110 << 20)
    s3.proxy.drops = 2
    remote.upload(make(tmp_path, {"a": content}) / "a", f"{s3.url}/a")
    assert (s3.proxy.count("POST", "?uploads"), s3.proxy.count("PUT", "partNumber")) == (1, 5)
    s3.proxy.drops = 2
    remote.download(f"{s3.url}/a", tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == content


def test_a_failed_download_leaves_the_old_file(s3, url, tmp_path):
    make(tmp_path, {"a": "old"})
    s3.proxy.drops = 100
    assert "Cannot reach" in failure(remote.download, url, tmp_path / "a")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_file_that_changes_during_a_download_is_refused(s3, url, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "MAX_REQUEST_BYTES", 60_000)
    s3.proxy.down = lambda method, path: method == "GET" and s3.put({"data/a.bin": CONTENT[::-1]})
    assert "changed" in failure(remote.download, url, tmp_path / "a")


def test_a_short_read_is_an_error(url):
    assert "did not give the bytes" in failure(remote.read_range, url, 99_000, 101_000)


def test_an_open_file_seeks_and_reads_in_blocks(s3, url, monkeypatch):
    monkeypatch.setattr(remote, "BUFFER_BYTES", 25_000)
    with remote.open_file(url) as file:
        assert b"".join(iter(lambda: file.read(100), b"")) == CONTENT
        assert (s3.proxy.count("GET"), s3.proxy.bytes_down) == (4, len(CONTENT))
        assert file.seek(-90_000, io.SEEK_END) == file.tell() == 10_000
        assert file.read() == CONTENT[10_000:]
        assert s3.proxy.count("GET") == 5


@pytest.mark.parametrize("spawned", [False, pytest.param(True, marks=pytest.mark.full)])
def test_ranges_are_read_by_many_workers(url, spawned):
    context, starts = multiprocessing.get_context("spawn"), range(0, 100_000, 10_000)
    with ProcessPoolExecutor(2, context) if spawned else ThreadPoolExecutor(5) as pool:
        parts = [pool.submit(remote.read_range, url, start, start + 10_000) for start in starts]
        assert b"".join(part.result() for part in parts) == CONTENT


@pytest.mark.parametrize(
    ("refusal", "cause", "attempts"),
    [
        ((403, "AccessDenied"), "is denied", 1),
        ((400, "ExpiredToken"), "is denied", 1),
        ((400, "AuthorizationHeaderMalformed"), "refused (AuthorizationHeaderMalformed)", 1),
        ((503, "SlowDown"), "Cannot reach", 4),
    ],
)
def test_a_refusal_is_explained_without_its_text(s3, url, refusal, cause, attempts):
    s3.proxy.refusal = refusal
    assert cause in failure(remote.read_range, url, 0, 1)
    assert len(s3.proxy.requests) == attempts


def test_what_is_missing_is_named(s3, tmp_path):
    assert "does not exist" in failure(remote.download, f"{s3.url}/none", tmp_path / "a")
    assert "bucket of" in failure(remote.list_files, "s3://no-such-bucket/data")
    source = make(tmp_path, {"a": "a"}) / "a"
    assert "bucket of" in failure(remote.upload, source, "s3://no-such-bucket/a")
    assert "not a protocol" in failure(remote.list_files, "s4://bucket")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "pip install gcsfs" in failure(remote.list_files, "gs://bucket")


def test_missing_credentials_are_named(url, new_client, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.delenv(name)
    assert "no credentials" in failure(remote.list_files, url)


def test_a_store_that_is_down_or_silent_fails_after_four_attempts(s3, url, new_client, monkeypatch):
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.1)
    s3.proxy.answering.clear()
    assert "Timeout" in failure(remote.list_files, url)
    assert len(s3.proxy.requests) <= 4
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.2)  # other options, so another client
    with closed_port() as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert "Cannot reach" in failure(remote.list_files, url)
