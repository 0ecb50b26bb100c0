"""A loopback Hub that serves one dataset, with the endpoints that huggingface_hub calls to read it."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 3  # small, so that every listing has several pages


class DatasetHub(ThreadingHTTPServer):
    """`downloads` lists the files sent. `faults` maps a file to the statuses to answer with first."""

    def __init__(self, repo):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repo, self.url = repo, f"http://127.0.0.1:{self.server_port}"
        self.branches, self.commits, self.faults = {}, {}, {}
        self.downloads = []
        self.gated = False

    def push(self, folder, branch="main"):
        """Commit the files under `folder`, and return the commit."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(f"{branch} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        parts = [unquote(part) for part in url.path.removeprefix("/api").split("/")[1:]]
        if parts[:3] != ["datasets", *hub.repo.split("/")]:
            return self._fail(404, "RepoNotFound")
        action, revision, *name = parts[3:] or ["revision", "main"]
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self._fail(404, "RevisionNotFound")
        if action == "revision":
            return self._send(json.dumps({"id": hub.repo, "sha": commit}).encode())
        if action == "tree":
            return self._tree(commit, url)
        return self._file(commit, "/".join(name))

    do_HEAD = do_GET

    def _tree(self, commit, url):
        files = self.server.commits[commit]
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        page = [
            {
                "type": "file",
                "path": name,
                "size": len(files[name]),
                "oid": hashlib.sha1(files[name]).hexdigest(),
            }
            for name in list(files)[start : start + PAGE_SIZE]
        ]
        more = {"Link": f'<{self.server.url}{url.path}?cursor={start + PAGE_SIZE}>; rel="next"'}
        self._send(json.dumps(page).encode(), more if start + PAGE_SIZE < len(files) else {})

    def _file(self, commit, name):
        hub = self.server
        if hub.gated:
            return self._fail(401, "GatedRepo")
        if hub.faults.get(name):
            return self._fail(hub.faults[name].pop(0), "Fault")
        if name not in hub.commits[commit]:
            return self._fail(404, "EntryNotFound")
        content = hub.commits[commit][name]
        if self.command == "GET":
            hub.downloads.append(name)
        return self._send(
            content, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        )

    def _fail(self, status, code):
        self._send(json.dumps({"error": code}).encode(), {"X-Error-Code": code}, status)

    def _send(self, body, headers=None, status=200):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(repo, monkeypatch, cache):
    """Start a hub, and point huggingface_hub at it with an empty cache and no token."""
    from huggingface_hub import constants

    with DatasetHub(repo) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_ASSETS_CACHE": str(cache / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            yield hub
        finally:
            hub.shutdown()
