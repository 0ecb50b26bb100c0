"""A loopback Hub that serves one model repo, with the endpoints that huggingface_hub calls to read it."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

DROP, CUT = "drop", "cut"  # hang up before answering, or halfway through the body


class ModelHub(ThreadingHTTPServer):
    """`requests` lists every path asked for, and `downloads` the (commit, file) pairs that were sent.

    `faults` maps `refs`, `info` or a file's name to what to answer with first: DROP, CUT, a status, or a
    status and headers. `on_download` is called with the commit and name before a file is sent.
    """

    def __init__(self, repo, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repo, self.home, self.url = repo, home, f"http://127.0.0.1:{self.server_port}"
        self.branches, self.tags, self.commits, self.faults = {}, {}, {}, {}
        self.requests, self.downloads = [], []
        self.on_download = lambda commit, name: None
        self.gated = False

    def push(self, folder, branch="main", *, tag=False):
        """Commit the files under `folder`, and return the commit."""
        commit = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
        (self.tags if tag else self.branches)[branch] = commit
        return commit

    def environment(self):
        """Return the variables that point a new process at this Hub, with the same caches."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.home),
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_ASSETS_CACHE": str(self.home / "assets"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def stop(self):
        """Refuse connections from now on."""
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # tests kill their clients


class _Handler(BaseHTTPRequestHandler):
    fault = None

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        owner, name, *rest = map(unquote, path.removeprefix("/api/models").split("/")[1:])
        if f"{owner}/{name}" != hub.repo:
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        action, revision, *file = rest if len(rest) > 1 else [*(rest or ["revision"]), "main"]
        subject = {"refs": "refs", "revision": "info"}.get(action, "/".join(file))
        if hub.faults.get(subject) and (self.command == "GET" or hub.faults[subject][0] != CUT):
            self.fault = hub.faults[subject].pop(0)
        if self.fault == DROP:
            return None
        if self.fault not in (None, CUT):
            return self._answer(*(self.fault if isinstance(self.fault, tuple) else [self.fault]))
        if action == "refs":
            return self._refs()
        commit = (hub.tags | hub.branches).get(revision, revision)
        if commit not in hub.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            siblings = [
                {"rfilename": name}
                | ({"blobId": hashlib.sha1(content).hexdigest()} if "blobs" in self.path else {})
                for name, content in hub.commits[commit].items()
            ]
            return self._answer(
                body=json.dumps({"id": hub.repo, "sha": commit, "siblings": siblings}).encode()
            )
        return self._file(commit, subject)

    do_HEAD = do_GET

    def _refs(self):
        branches = self.server.branches.items()
        # As for an annotated tag, the listing gives the hash of the tag and not of its commit.
        tags = [(name, hashlib.sha1(name.encode()).hexdigest()) for name in self.server.tags]
        listing = {
            key: [{"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": sha} for name, sha in refs]
            for key, kind, refs in [("branches", "heads", branches), ("tags", "tags", tags)]
        }
        self._answer(body=json.dumps(listing | {"converts": []}).encode())

    def _file(self, commit, name):
        hub = self.server
        if hub.gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if (content := hub.commits[commit].get(name)) is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            hub.on_download(commit, name)
            hub.downloads.append((commit, name))
        etag = hashlib.sha256(content).hexdigest()
        return self._answer(200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, content)

    def _answer(self, status=200, headers=(), body=b"<html>"):
        self.send_response(status)
        for header in [("Content-Length", str(len(body))), *dict(headers).items()]:
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if self.fault == CUT else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(repo, monkeypatch, home):
    """Start a Hub, and point this process and its children at it, with empty caches and no token."""
    from huggingface_hub import constants

    from eigenhouse.ingest.sources import hub_access

    hub = ModelHub(repo, home)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    for name, value in hub.environment().items():
        monkeypatch.setenv(name, value)
        if hasattr(constants, name):  # read once, at import
            monkeypatch.setattr(constants, name, {"0": False, "1": True}.get(value, value))
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(hub_access, "_answered", set())  # a port may be used twice
    try:
        yield hub
    finally:
        hub.stop()


def skip_waits(monkeypatch):
    """Make retries immediate. Return the list that takes each wait, in seconds."""
    from types import SimpleNamespace

    waits = []
    clock = SimpleNamespace(sleep=waits.append)
    for module in ("eigenhouse.ingest.sources.hub_access", "huggingface_hub.utils._http"):
        monkeypatch.setattr(f"{module}.time", clock)
    monkeypatch.setattr("huggingface_hub.file_download.time", clock)
    return waits
