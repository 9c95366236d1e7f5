"""A loopback stand-in for an OAuth provider, with the three routes that Flower's Okta login uses."""

import json
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.http_jobs.target import Target, reply

CLIENT = {"client_id": "flower", "client_secret": "only for this test"}


class Provider(Target):
    """It signs in whoever `person` is, at once. `flower` is where it sends them back."""

    def __init__(self):
        super().__init__()
        self.person = self.flower = None
        self._codes, self._tokens = {}, {}
        self.will(self._answer)

    @property
    def options(self):
        """Flower's options. Its environment needs `env` as well."""
        return (
            "--auth=.*@example.com",
            "--auth_provider=flower.views.auth.OktaLoginHandler",
            f"--oauth2_key={CLIENT['client_id']}",
            f"--oauth2_secret={CLIENT['client_secret']}",
            "--oauth2_redirect_uri=/login",
        )

    @property
    def env(self):
        return {"FLOWER_OAUTH2_OKTA_BASE_URL": self.url}

    def _answer(self, handler):
        url = urlsplit(handler.path)
        route = {"/v1/authorize": self._authorize, "/v1/token": self._token, "/v1/userinfo": self._userinfo}
        route.get(url.path, lambda *_: reply(404))(dict(parse_qsl(url.query)), self.requests[-1])(handler)

    def _authorize(self, query, request):
        code = secrets.token_hex()
        self._codes[code] = self.person
        back = urlencode({"code": code, "state": query["state"]})
        return reply(302, headers={"Location": f"{self.flower}{query['redirect_uri']}?{back}"})

    def _token(self, query, request):
        form, token = dict(parse_qsl(request.body.decode())), secrets.token_hex()
        if not CLIENT.items() <= form.items() or form["code"] not in self._codes:
            return reply(400)
        self._tokens[token] = self._codes.pop(form["code"])
        return reply(200, json.dumps({"access_token": token}).encode())

    def _userinfo(self, query, request):
        person = self._tokens[request.headers["Authorization"].removeprefix("Bearer ")]
        return reply(200, json.dumps({"email": person, "email_verified": True}).encode())
