"""An S3 server on loopback (moto's), behind a proxy that fails on request."""

import contextlib
import http.client
import logging
import os
import socket
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trainloom.storage import remote

KEY_ID, SECRET, TOKEN = "AKIDTRAINLOOMTESTKEY", "test/secret+of+trainloom", "test-session-token"
CREDENTIALS = (KEY_ID, SECRET, TOKEN)


class Proxy(ThreadingHTTPServer):
    """Set its attributes to make it fail. It serves one request on each connection."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.endpoint = upstream, f"http://127.0.0.1:{self.server_port}"
        self.lock, self.answering = threading.Lock(), threading.Event()
        self.reset()

    def reset(self):
        self.down = False  # or a test of (method, path): hang up without an answer
        self.drops = 0  # cut this many bodies in half, of downloads or of uploads
        self.delay_seconds = 0.0  # before each reply
        self.page_size = None  # keys in one page of a listing
        self.refusal = None  # (status, S3 error code) of every reply
        self.answering.set()  # while it is clear, requests wait
        self.requests = []  # (method, path)
        self.bytes_down = self.bytes_up = 0

    def count(self, method, containing=""):
        return sum(method == sent and containing in path for sent, path in self.requests)

    def take_drop(self):
        with self.lock:
            dropping = self.drops > 0
            self.drops -= dropping
        return dropping

    def handle_error(self, request, client_address):
        """Clients that time out or are killed hang up, which is no fault."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for "Expect: 100-continue"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, path, self.close_connection = self.server, self.path, True
        proxy.requests.append((self.command, path))
        proxy.answering.wait()
        if proxy.down(self.command, path) if callable(proxy.down) else proxy.down:
            return
        length = int(self.headers.get("Content-Length", 0))
        if length and proxy.take_drop():
            self.rfile.read(length // 2)
            return
        if len(body := self.rfile.read(length)) < length:
            return
        time.sleep(proxy.delay_seconds)
        if proxy.page_size and "list-type=2" in path and "max-keys" not in path:
            path += f"&max-keys={proxy.page_size}"
        status, headers, content = self._refusal() if proxy.refusal else self._forward(path, body)
        cut = self.command == "GET" and content and proxy.take_drop()
        content = content[: len(content) // 2] if cut else content
        with proxy.lock:
            proxy.bytes_up += length
            proxy.bytes_down += len(content)
        self.send_response_only(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, path, body):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection(*self.server.upstream)) as connection:
            connection.request(self.command, path, body, headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def _refusal(self):
        """As S3 does, it quotes the request's credentials."""
        status, code = self.server.refusal
        quoted = f"{self.headers['Authorization']} {self.headers['X-Amz-Security-Token']}"
        content = f"<Error><Code>{code}</Code><Message>{quoted}</Message></Error>".encode()
        return status, {"Content-Length": len(content)}, content * (self.command != "HEAD")

    def log_message(self, *arguments):
        pass


class Bucket:
    """A new bucket at `url`. Its methods go to the server directly, and not through `proxy`."""

    def __init__(self, proxy, client):
        self.proxy, self._client, self.name = proxy, client, f"bucket-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, files):
        for key, content in files.items():
            self._client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, folder, prefix):
        """Returns the copy's URL."""
        paths = [path for path in folder.rglob("*") if path.is_file()]
        self.put({f"{prefix}/{p.relative_to(folder).as_posix()}": p.read_bytes() for p in paths})
        return f"{self.url}/{prefix}"

    def delete(self, key):
        self._client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def contents(self):
        return {key: self.get(key) for key in self.keys()}


def environment(endpoint):
    """All that a client needs, and nothing that would send it anywhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def serving():
    """Yields the proxy, and a client that goes around it. Meanwhile the environment names it."""
    import botocore.session
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()
    with Proxy((host, port)) as proxy, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment(proxy.endpoint).items():
            patch.setenv(name, value)
        session = botocore.session.Session()
        try:
            yield proxy, session.create_client("s3", endpoint_url=f"http://{host}:{port}")
        finally:
            proxy.shutdown()
            server.stop()


@contextlib.contextmanager
def closed_port():
    """An endpoint that refuses connections. The port is held, so nothing else can be there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def s3_server():
    with serving() as served:
        yield served


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty `Bucket`. In this process, retries do not pause."""
    monkeypatch.setattr(remote, "BACKOFF_SECONDS", (0,) * len(remote.BACKOFF_SECONDS))
    bucket = Bucket(*s3_server)
    bucket.proxy.reset()
    yield bucket
    bucket.proxy.reset()
