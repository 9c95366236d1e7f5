"""SQS as moto plays it, and a proxy through which it fails."""

import json
import os
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3

from tests.support.ports import HOST
from tests.support.process import clean_environment
from tests.support.servers.base import Server

REGION, KEY = "us-east-1", "testing"
# For every process that speaks to it, so that boto looks for no credentials and for no other host.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": KEY,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": HOST,
}


class Sqs(Server):
    def queues(self):
        with self._client() as client:
            return {url.rpartition("/")[2] for url in client.list_queues().get("QueueUrls", ())}

    def delete_queue(self, name):
        with self._client() as client:
            client.delete_queue(QueueUrl=client.get_queue_url(QueueName=name)["QueueUrl"])

    def _client(self):
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
        client = boto3.Session(region_name=REGION, **keys).client(
            "sqs", endpoint_url=f"http://{HOST}:{self.port}"
        )
        return closing(client)

    def _command(self):
        return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", self.port]

    def _popen_options(self):
        return {"env": clean_environment(ENVIRONMENT)}

    def _is_ready(self):
        return "Running on" in self.process.log


class SqsProxy(ThreadingHTTPServer):
    """With `status` set, it refuses requests. With `is_mute` set, it passes them on and never answers."""

    def __init__(self, sqs):
        super().__init__((HOST, 0), _Forwarder)
        self.sqs, self.url = sqs, f"sqs://{KEY}:{KEY}@{HOST}:{self.server_port}"
        self.status, self.is_mute, self.closed = None, False, threading.Event()
        self.code, self.refused = "ServiceUnavailable", 0
        self.only = None  # the one action that fails, such as "SendMessage"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exc_info):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        proxy, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        is_hit = proxy.only in (None, self.headers["X-Amz-Target"].rpartition(".")[2])
        if is_hit and proxy.status:
            proxy.refused += 1
            self._answer(proxy.status, json.dumps({"__type": proxy.code}).encode())
            return
        with closing(HTTPConnection(HOST, proxy.sqs.port, timeout=30)) as upstream:
            upstream.request("POST", self.path, body, dict(self.headers))
            response = upstream.getresponse()
            answer = response.read()
        if is_hit and proxy.is_mute:
            proxy.closed.wait()
        else:
            self._answer(response.status, answer)

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/x-amz-json-1.0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
