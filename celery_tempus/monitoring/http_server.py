"""A small HTTP server beside the scheduling loop. Imported only when a port is set."""

from __future__ import annotations

import logging
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

logger = logging.getLogger("celery_tempus")

Page = Callable[[], tuple[int, str]]  # gives the status and the text


class _Handler(BaseHTTPRequestHandler):
    server: HttpServer
    timeout = 10  # so that a silent client does not keep its thread

    def do_GET(self) -> None:
        pages = self.server.pages
        page = pages.get(self.path.partition("?")[0])
        status, text = page() if page else (404, f"Try {' or '.join(pages)}.\n")
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", self.server.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


# Not HTTPServer, which asks DNS for its own name and could hold up beat's start.
class HttpServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, pages: Mapping[str, Page], content_type: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.pages = pages
        self.content_type = content_type
        super().__init__((host, port), _Handler)
        threading.Thread(target=self.serve_forever, name="tempus-http", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("A request from %s was not answered.", client_address, exc_info=True)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
