"""A small Hugging Face Hub on loopback, for the real client to talk to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_API = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+))?")
_FILE = re.compile(r"/(dataset)?(?:s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (type, repository, commit) -> {path: bytes}
        self.refs = {}  # (type, repository) -> {revision: commit}
        self.sizes = {}  # path -> the size to claim for it
        self.gated = set()  # repositories whose files are refused
        self.downloaded = []  # paths
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, repo_type, repository, files, *refs):
        """Commit a dict of files, or a folder, to `refs` or else to main. Returns the commit."""
        if not isinstance(files, dict):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        commit = _hash(f"{repository} {len(self.commits)}".encode())
        self.commits[repo_type, repository, commit] = {
            path: content if isinstance(content, bytes) else content.encode()
            for path, content in files.items()
        }
        known = self.refs.setdefault((repo_type, repository), {})
        known |= dict.fromkeys((commit, *(refs or ["main"])), commit)
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


def _hash(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path).path
        if api := _API.fullmatch(url):
            repo_type, repository, call, revision = api.groups()
        else:
            repo_type, repository, revision, path = _FILE.fullmatch(url).groups()
        repo = repo_type or "model", repository
        if repo not in hub.refs:
            return self._refuse(404, "RepoNotFound")
        if not (commit := hub.refs[repo].get(unquote(revision or "main"))):
            return self._refuse(404, "RevisionNotFound")
        files = hub.commits[(*repo, commit)]
        if api:
            tree = [
                {"type": "file", "path": path, "oid": _hash(x), "size": hub.sizes.get(path, len(x))}
                for path, x in files.items()
            ]
            answer = tree if call == "tree" else {"id": repository, "sha": commit}
            if call == "paths-info":
                form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                answer = [file for file in tree if file["path"] in form["paths"]]
            return self._send(200, json.dumps(answer).encode(), {})
        if repository in hub.gated:
            return self._refuse(403, "GatedRepo")
        if (content := files.get(path := unquote(path))) is None:
            return self._refuse(404, "EntryNotFound")
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self._send(206, content[int(span[1]) : int(span[2]) + 1], {})
        if self.command == "GET":
            hub.downloaded.append(path)
        return self._send(200, content, {"X-Repo-Commit": commit, "ETag": f'"{_hash(content)}"'})

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        self.do_GET()

    def _refuse(self, status, code):
        self._send(status, b"", {"X-Error-Code": code})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
