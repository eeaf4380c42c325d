"""Servers on loopback that stand in for the outside world."""

import base64
import json
import re
import secrets
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt

from tests.isolation.support import GIT_ENV


@contextmanager
def serving(answer):
    """Serve `answer(request) -> (status, headers, body)`, and give the server."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Transfer-Encoding") == "chunked":
                while size := int(self.rfile.readline(), 16):
                    self.body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
            server.seen.append(self)
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = True

        do_GET = do_POST = do_DELETE = do_CONNECT = handle_any

        def end_headers(self):
            self.send_header("Connection", "close")
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.port = [], server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def as_json(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class GitHub:
    """GitHub Enterprise Server's App API and private repos, as its REST documentation has them."""

    APP_ID = "Iv23stand-in"
    PAT = "ghp_canary0personal0access0token"

    def __init__(self, root, public_key):
        self.root, self.public_key = root, public_key
        self.installed_on = {"acme/app"}
        self.minted, self.live = [], {}

    def __call__(self, request):
        if request.path.startswith("/api/v3/"):
            return self.api(request, f"{request.command} {request.path.removeprefix('/api/v3')}")
        return self.git(request)

    def api(self, request, call):
        if not request.headers.get("User-Agent"):
            return as_json(403, {"message": "A User-Agent header is required"})
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if call == "DELETE /installation/token":
            known = self.live.pop(bearer, None)
            return (204, {}, b"") if known else as_json(401, {"message": "Bad credentials"})
        try:
            claims = jwt.decode(
                bearer, self.public_key, ["RS256"], {"require": ["iat", "exp"]}, issuer=self.APP_ID
            )
        except jwt.PyJWTError:
            return as_json(401, {"message": "A JSON web token could not be decoded"})
        if claims["exp"] > time.time() + 600:
            return as_json(401, {"message": "'Expiration time' claim is too far in the future"})
        if call in {f"GET /repos/{slug}/installation" for slug in self.installed_on}:
            return as_json(200, {"id": 42})
        if call != "POST /app/installations/42/access_tokens":
            return as_json(404, {"message": "Not Found"})
        wanted = json.loads(request.body)
        if not {f"acme/{name}" for name in wanted["repositories"]} <= self.installed_on:
            return as_json(422, {"message": "A repository is not accessible"})
        token = f"ghs_{secrets.token_hex(18)}"
        self.live[token] = wanted
        self.minted.append(wanted)
        expiry = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
        return as_json(201, {"token": token, "expires_at": expiry})

    def git(self, request):
        path, _, query = request.path.partition("?")
        login = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
        token = login.decode().removeprefix("x-access-token:")
        if token != self.PAT:
            if not (grant := self.live.get(token)):
                return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
            if re.match(r"/acme/(\w+)", path)[1] not in grant["repositories"]:
                return 404, {}, b""
            if "receive-pack" in request.path and grant["permissions"]["contents"] != "write":
                return 403, {}, b"Write access to repository not granted."
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "app",
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], env=env, input=request.body, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body
