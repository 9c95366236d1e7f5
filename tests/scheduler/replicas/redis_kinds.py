"""Other ways to reach a Redis than plain TCP."""

import trustme

from tests.support.ports import HOST
from tests.support.servers import Redis
from tests.support.servers.base import find_binary

MASTER = "main"


class RedisWithTlsAndSocket(Redis):
    @property
    def tls_url(self):
        query = f"ssl_cert_reqs=required&ssl_ca_certs={self.folder / 'ca.pem'}"
        return f"rediss://{HOST}:{self._tls_port}/0?{query}"

    @property
    def socket_url(self):
        return f"redis+socket://{self.folder / 'socket'}"

    def _prepare(self):
        self._tls_port = self._claim_port().number
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")

    def _command(self):
        return [
            *super()._command(),
            *("--unixsocket", self.folder / "socket"),
            *("--tls-port", self._tls_port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", "server.pem", "--tls-key-file", "server.pem"),
        ]


class Sentinel(Redis):
    @property
    def url(self):
        return f"sentinel://{HOST}:{self.port}/0"

    def point_at(self, master):
        with self.client() as client:
            if client.sentinel_masters():
                client.sentinel_remove(MASTER)
            client.sentinel_monitor(MASTER, HOST, master.port, 1)

    def _prepare(self):
        (self.folder / "sentinel.conf").write_text(f"bind {HOST}\nport {self.port}\n")

    def _command(self):
        return [find_binary("redis-server"), self.folder / "sentinel.conf", "--sentinel"]
