"""A real Flower on a cluster."""

from dataclasses import dataclass

from tests.support.ports import HOST, Port
from tests.support.process import Process


@dataclass(frozen=True)
class Flower:
    url: str  # with the URL prefix, if there is one, and no slash at the end
    process: Process


def start_flower(cluster, *options, app="shop", env=None):
    """Start it on a free loopback port and wait until it listens. It ends with the cluster."""
    port = Port()
    try:
        address = [f"--address={HOST}", f"--port={port.number}"]
        process = cluster.spawn("flower", "-m", "celery", "-A", app, "flower", *address, *options, env=env)
        process.wait_until(port.is_listening, "Flower to listen")
    finally:
        port.release()
    prefixes = [option.partition("=")[2] for option in options if option.startswith("--url_prefix=")]
    path = "".join(f"/{prefix.strip('/')}" for prefix in prefixes)
    return Flower(f"http://{HOST}:{port.number}{path}", process)
