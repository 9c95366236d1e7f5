"""Loopback ports that stay ours while their server is down."""

import random
import socket

HOST = "127.0.0.1"

# Below the ephemeral range, where an outgoing connection could take the port of a restarting server.
CANDIDATES = range(28100, 32700)


class Port:
    """A free TCP port, claimed against other test runs by holding the UDP port of the same number."""

    def __init__(self):
        for number in random.SystemRandom().sample(CANDIDATES, 500):
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, number))
                with socket.socket() as probe:
                    probe.bind((HOST, number))
            except OSError:
                claim.close()
            else:
                self.number, self._claim = number, claim
                return
        raise RuntimeError(f"No free port in {CANDIDATES}")

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.number)) == 0

    def release(self):
        self._claim.close()
