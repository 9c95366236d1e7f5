import json
import os
from contextlib import contextmanager

import amqp

from tests.support.ports import HOST
from tests.support.servers.base import Server, find_binary

# Debian's commands on PATH are wrappers that switch to the system service's user and folders.
UNWRAPPED = ["/usr/lib/rabbitmq/bin"]

# Each one slows the start a little; any more are added by rabbitmqctl, which is slow.
PREDECLARED = 12

# A reply queue may be deleted meanwhile.
PURGE_ALL = "[catch rabbit_amqqueue:purge(Queue) || Queue <- rabbit_amqqueue:list()]."


class RabbitMQ(Server):
    @property
    def url(self):
        return self._url_of("main")

    def new_broker(self):
        """The URL of a virtual host that nobody has used."""
        vhost = f"test{self._lent}"
        if self._lent >= PREDECLARED:
            self.control("add_vhost", vhost)
            self.control("set_permissions", "--vhost", vhost, "guest", ".*", ".*", ".*")
        self._lent += 1
        return self._url_of(vhost)

    def flush(self):
        """Purge every queue of every virtual host."""
        self.control("eval", PURGE_ALL)

    def cut_connections(self):
        self.control("close_all_connections", "--global", "cut by a test")

    @contextmanager
    def memory_alarm(self):
        """It stops reading from whoever publishes, and delivers what they wrote once the alarm is over."""
        self.control("set_vm_memory_high_watermark", "0")
        try:
            yield
        finally:
            self.control("set_vm_memory_high_watermark", "0.4")

    def control(self, *args):
        self._run("rabbitmqctl", [find_binary("rabbitmqctl", before=UNWRAPPED), *args])

    def _url_of(self, vhost):
        return f"amqp://guest:guest@{HOST}:{self.port}/{vhost}"

    def _prepare(self):
        self._binary = find_binary("rabbitmq-server", before=UNWRAPPED)
        self._lent = 0
        self._epmd_port, self._distribution_port = self._claim_port(), self._claim_port()
        self._write_configuration()
        # Left to itself, Erlang would share the machine's epmd, or start one that outlives us.
        epmd = self._resources.enter_context(self._spawn("epmd", [find_binary("epmd")]))
        epmd.wait_until(self._epmd_port.is_listening, "epmd to listen")

    def _write_configuration(self):
        vhosts = ["main", *(f"test{number}" for number in range(PREDECLARED))]
        rights = {"user": "guest", "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
            "vhosts": [{"name": vhost} for vhost in vhosts],
            "permissions": [{"vhost": vhost, **rights} for vhost in vhosts],
        }
        (self.folder / "definitions.json").write_text(json.dumps(definitions))
        (self.folder / "enabled_plugins").write_text("[].\n")
        (self.folder / "env.conf").touch()
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self.port}\nload_definitions = {self.folder / 'definitions.json'}\n"
        )

    def _popen_options(self):
        settings = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": self.folder,  # For the Erlang cookie.
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": self._epmd_port.number,
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": f"tempus{self.port}@localhost",
            "RABBITMQ_DIST_PORT": self._distribution_port.number,
            "RABBITMQ_CONF_ENV_FILE": self.folder / "env.conf",
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.folder / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_LOG_BASE": self.folder,
            "RABBITMQ_LOGS": "-",
            # No busy waiting, and no pinning of several servers to the same core.
            "RABBITMQ_SERVER_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        return {"env": {name: str(value) for name, value in settings.items()}}

    def _command(self):
        return [self._binary]

    def _is_ready(self):
        try:
            with amqp.Connection(f"{HOST}:{self.port}", virtual_host="main", connect_timeout=10):
                return True
        except (OSError, amqp.AMQPError):
            return False
