"""A loopback server that records requests and answers as a test tells it to."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.ports import HOST


def reply(status=200, body=b"", headers=None):
    def answer(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    return answer


def raw(start, forever=None, pause=0.0):
    """Sends `start`, and then `forever` until the client leaves."""

    def answer(handler):
        handler.wfile.write(start)
        while forever is not None and not handler.server.closing.wait(pause):
            handler.wfile.write(forever)

    return answer


def echo(status=200):
    return lambda handler: reply(status, str(handler.headers).encode())(handler)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # `self.path` has its leading slashes merged.
        path = self.requestline.split()[1]
        self.server.requests.append(
            SimpleNamespace(method=self.command, path=path, headers=self.headers, body=body, at=time.time())
        )
        answers = self.server.answers
        with suppress(OSError):
            (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Target(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__((HOST, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        self.requests, self.answers, self.closing = [], [reply()], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *answers):
        """In turn. The last one repeats."""
        self.answers = [*answers]

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
