"""A model hub on loopback that serves folders: ROOT/OWNER/NAME for the main branch, and NAME@BRANCH for others."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub:
    def __init__(self, root):
        self.root, self.asked, self.downloads = root, [], []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, headers, body = hub.answer(self.command, urlsplit(self.path).path)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body * (self.command != "HEAD"))

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def environment(self, home):
        address = f"http://127.0.0.1:{self._server.server_port}"
        return {
            "HF_ENDPOINT": address,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "NO_PROXY": "127.0.0.1",
        }

    def answer(self, method, path):
        self.asked.append(path)
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+))?/?(.*)", path)
        repo, kind, revision, file = (unquote(part or "") for part in found.groups()) if found else [""] * 4
        if not repo or not (self.root / repo).is_dir():
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        branches = {"main": repo} | {
            each.name.partition("@")[2]: str(each.relative_to(self.root)) for each in self.root.glob(f"{repo}@*")
        }
        commits = {branch: hashlib.sha1(folder.encode()).hexdigest() for branch, folder in branches.items()}
        if file == "refs":
            refs = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": sha} for name, sha in commits.items()]
            return 200, {}, json.dumps({"branches": refs, "tags": [], "converts": []}).encode()
        branch = next((name for name, sha in commits.items() if (revision or "main") in (name, sha)), None)
        if branch is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        folder, commit = self.root / branches[branch], commits[branch]
        if file and not (folder / file).is_file():
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if kind == "resolve":
            content = (folder / file).read_bytes()
            self.downloads += [f"{branches[branch]}/{file}"] * (method == "GET")
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}, content
        files = sorted(folder.iterdir())
        if kind == "tree":
            listing = [
                {
                    "type": "file",
                    "path": each.name,
                    "size": each.stat().st_size,
                    "oid": hashlib.sha1(each.read_bytes()).hexdigest(),
                }
                for each in files
            ]
        else:
            listing = {"id": repo, "sha": commit, "siblings": [{"rfilename": each.name} for each in files]}
        return 200, {"Content-Type": "application/json"}, json.dumps(listing).encode()
