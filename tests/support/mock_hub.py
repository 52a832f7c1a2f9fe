"""A Hub in memory, behind the real client library. No socket is opened."""

import hashlib
import json
import re
from urllib.parse import unquote

from huggingface_hub.utils import _http

httpx = getattr(_http, "httpx2", None) or _http.httpx


class MockHub:
    def __init__(self):
        self.commits = {}  # (model, commit) -> files
        self.branches = {}  # (model, name) -> commit
        self.gated = set()
        self.failure = None  # an HTTP status or an exception, for each path that matches `failing`
        self.failing = ""
        self.requests = 0
        self.downloads = []

    def publish(self, model, files, branch="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[model, commit] = files
        self.branches[model, branch] = commit
        return commit

    def unplug(self, failing=""):
        self.failure, self.failing = httpx.ConnectError("Name or service not known"), failing

    def client(self):
        hooks = {"request": [_http.hf_request_event_hook]}  # which enforces offline mode
        return httpx.Client(transport=httpx.MockTransport(self._answer), event_hooks=hooks)

    def _answer(self, request):
        self.requests += 1
        path = unquote(request.url.path)
        if self.failure and self.failing in path:
            if isinstance(self.failure, Exception):
                raise self.failure
            return httpx.Response(self.failure)
        match = re.fullmatch(r"/api/models/(.+)/revision/([^/]+)()", path) or re.fullmatch(
            r"/(.+)/resolve/([^/]+)/(.+)", path
        )
        if not match:
            return httpx.Response(404)
        model, revision, name = match.groups()
        if all(known != model for known, _ in self.commits):
            return httpx.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = self.branches.get((model, revision), revision)
        files = self.commits.get((model, commit))
        if files is None:
            return httpx.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if not name:
            siblings = [{"rfilename": file} for file in files]
            return httpx.Response(200, text=json.dumps({"id": model, "siblings": siblings}))
        if model in self.gated:
            return httpx.Response(401, headers={"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": commit}
        if name not in files:
            return httpx.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = f'"{hashlib.sha1(name.encode() + files[name]).hexdigest()}"'
        headers["Content-Length"] = str(len(files[name]))
        if request.method == "HEAD":
            return httpx.Response(200, headers=headers)
        self.downloads.append(name)
        return httpx.Response(200, headers=headers, content=files[name])
