"""A web server and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

from tests.support.ports import HOST


class _Receiver(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.address = f"{HOST}:{self.server_address[1]}"
        self.received = []
        self.refusals = 0  # how many of the next deliveries fail
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def accept(self, delivery):
        if self.refusals:
            self.refusals -= 1
            return False
        self.received.append(delivery)
        return True


class _WebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.is_answering.wait()
        self.send_response(200 if self.server.accept(request) else self.server.refusal)
        self.end_headers()

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class WebServer(_Receiver):
    refusal = 503

    def __init__(self):
        self.is_answering = threading.Event()
        self.is_answering.set()
        super().__init__(_WebHandler)

    def url(self, path):
        return f"http://{self.address}{path}"

    def requests(self, path):
        return [request for request in self.received if request.path == path]


class _MailHandler(StreamRequestHandler):
    def handle(self):
        recipients = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb, reply = line[:4].decode().upper(), b"250 ok"
            self.server.verbs.append(verb)
            if verb == "EHLO":
                reply = b"250-hello\r\n250 AUTH PLAIN"
            elif verb == "RCPT":
                recipients.append(line.decode().partition("<")[2].partition(">")[0])
            elif verb == "DATA":
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n"))
                message = email.message_from_bytes(text, policy=email.policy.default)
                if not self.server.accept(SimpleNamespace(recipients=recipients, message=message)):
                    reply = b"451 try later"
            elif verb == "QUIT":
                reply = b"221 bye"
            self.wfile.write(reply + b"\r\n")


class MailServer(_Receiver):
    """It offers a login and no TLS."""

    def __init__(self):
        self.verbs = []
        super().__init__(_MailHandler)

    def settings(self, login=""):
        return {
            "alert_mail_secret_url": f"smtp://{login}{self.address}",
            "alert_mail_to": "ops@shop.test, dev@shop.test",
            "alert_mail_from": "tempus@shop.test",
        }
