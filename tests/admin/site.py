"""The world behind a real Flower, and those who come to it."""

from base64 import b64encode

import httpx

from tests.admin.world import ROLES, World, copy_database, remove_all_but_billing
from tests.support.flower import start_flower

API = "/tempus/api/v1"
LOGINS = "--basic_auth=" + ",".join(f"{person}:pw" for person in (*ROLES, "root", "sam"))
_XSRF = "0123456789abcdef"


def password(person):
    return {"Authorization": "Basic " + b64encode(f"{person}:pw".encode()).decode(), **cookies()}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def cookies(*others):
    return {"Cookie": "; ".join([f"_xsrf={_XSRF}", *others]), "X-XSRFToken": _XSRF}


def client(flower):
    """It follows no redirect and keeps no cookie."""
    opened = httpx.Client(base_url=flower.url, trust_env=False, timeout=30)
    opened.cookies.jar.set_cookie = lambda cookie: None
    return opened


class Site:
    def __init__(self, cluster, stack):
        self.cluster = cluster
        self.world = World(cluster.database_url)
        self._store = cluster.folder / "store.sqlite3"
        cluster.write_app()
        copy_database(self._store, cluster.folder / "whole")
        cluster.tempus.store.write(remove_all_but_billing)
        copy_database(self._store, cluster.folder / "alone")
        self.flower = start_flower(cluster, LOGINS, "--inspect_timeout=50")
        self.client = stack.enter_context(client(self.flower))
        keys = self.world.keys
        self.callers = {
            "reader": password("rita"),
            "reader with data": password("dana"),
            "writer": password("wanda"),
            "project admin": password("adam"),
            "global admin": password("root"),
            "project key": bearer(keys["billing"].key),
            "operator key": bearer(keys["operator"].key),
            "revoked key": bearer(keys["revoked"].key),
            "stranger": password("sam"),
            "nobody": {},
        }

    def restore(self, state="whole"):
        """`alone` is the same store with nothing in it but `billing`."""
        copy_database(self.cluster.folder / state, self._store)

    def get(self, caller, path):
        return self.client.get(path, headers=self.callers[caller])

    def post(self, caller, path, body=None):
        return self.client.post(path, headers=self.callers[caller], json=body)
