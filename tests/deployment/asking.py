"""Asking the processes and the programs that these tests start."""

import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.ports import HOST
from tests.support.servers.base import MissingBinary, find_binary

ROOT = Path(__file__).parents[2]


def fetch(port, path, method="GET", body=None, headers=None):
    """The status and the text; no status while nothing listens."""
    with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
        try:
            connection.request(method, path, body, headers or {})
        except ConnectionRefusedError:
            return None, ""
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(text):
    """Each value under its name, or under its name and its labels' values."""
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(port):
    return samples(fetch(port, "/metrics")[1])


def program(name):
    try:
        return find_binary(name)
    except MissingBinary as error:
        pytest.skip(str(error))


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
