import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_tempus import Job
from celery_tempus.model.passwords import may_hold_secret
from celery_tempus.model.secrets import MASK, has_mask, masked, unmasked

ACCOUNTS = [{"host": "a", "password": "first"}, {"host": "b", "password": "second"}]
WITH_SECRETS = [
    "curl https://h/x?token=abc -o out",
    "db://me:abc@h/x",
    "/x?key=abc;b=1",
    "db://me:a/abc@h/x",
    "db://me@srv:abc@h/x",
    "host=h password=abc",
    "client_secret=abc&grant=x",
    '{"access_token": "x\\"abc", "n": 1}',
    "KeyError: {'DB_PASS': 'x abc'}",
    "password='x abc'",
    "Authorization=Bearer abc",
    "Authorization: Bearer abc",
    "curl -H 'X-Api-Key: abc' -H \"Authorization: Basic abc\" h",
    "Cookie: theme=dark; session=abc",
    "refused Bearer abc4567890123456789012",
    "wrong password: abc",
    "backup --password abc --to x",
    "backup --db-password 'x abc'",
    "Command '['backup', '--token', 'abc']' returned 1",
    "Command '['curl', '-u', 'me:abc']' returned 1",
    "curl -u me:abc https://h",
    "curl --user 'me:x abc' https://h",
    "mysqldump -h db -pabc shop",
    "{'password': 98765, 'n': 1}",
    "password=98765",
    "{'password': b'abc'}",
    "{b'password': b'abc'}",
    "Login(password=b'x abc')",
    "{'secret_value': 'abc'}",
    "{'credentials': {'a': ['x)', 'abc']}, 'n': 1}",
    "credentials=('me', 'abc')",
    "{'auth': ['me', 'abc']}",
    "get(auth=('me', 'abc'))",
    "[(b'authorization', b'abc')]",
    '{"body": "{\\"token\\": \\"abc\\"}"}',
    {"auth": ["me", "abc"]},
    {"basic_auth": "me:abc"},
    [["Accept", "text/html"], ["Authorization", "abc"], ["X-Api-Key", "abc"]],
    ["backup", "--password", "abc", "--token", 98765],
    ["curl", "-u", "me:abc"],
]
TEXTS = st.sampled_from(["plain", *WITH_SECRETS])
VALUES = st.recursive(
    TEXTS | st.integers(0, 9),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "password"]), inner)
    ),
)


@given(VALUES)
def test_what_is_shown_has_no_secret_and_saves_back_unchanged(value):
    shown = masked(value)
    assert "abc" not in repr(shown)
    assert has_mask(shown) == (shown != value)
    assert unmasked(shown, value) == value


@pytest.mark.parametrize("value", WITH_SECRETS, ids=str)
def test_each_form_is_masked_and_known_as_a_mask(value):
    shown = masked(value)
    assert "abc" not in repr(shown)
    assert "98765" not in repr(shown)
    assert has_mask(shown)
    assert masked(shown) == shown
    assert unmasked(shown, value) == value
    assert may_hold_secret(repr(value))


@pytest.mark.parametrize(
    "word", ["Password", "pwd", "token", "Secret", "authorization", "credentials", "cookie", "access_key"]
)
def test_each_word_is_found_in_text(word):
    assert masked(f"{word}=abc {{'{word}': 'abc'}}") == f"{word}=*** {{'{word}': '***'}}"


def test_what_stands_around_a_secret_is_kept():
    assert masked("{'credentials': {'a': ['x)']}, 'n': 1}") == "{'credentials': ***, 'n': 1}"
    assert masked("curl -u me:abc -H 'Authorization: Bearer x' h") == (
        "curl -u me:*** -H 'Authorization: Bearer ***' h"
    )
    assert masked({"auth": ["me", "abc"]}) == {"auth": ["me", MASK]}


def test_renaming_what_leads_up_to_a_secret_does_not_show_it():
    assert unmasked(["--echo", MASK], ["--password", "abc"]) == ["--echo", MASK]
    assert unmasked([["Accept", MASK]], [["Authorization", "abc"]]) == [["Accept", MASK]]
    assert unmasked({"auth": ["you", MASK]}, {"auth": ["me", "abc"]}) == {"auth": ["you", "abc"]}


@pytest.mark.parametrize(
    "piece",
    [
        "token",
        "'token': [",
        "token=(",
        "password: ",
        "--token",
        "-u ",
        "mysql ",
        "://a:",
        "('",
        "x-",
        "cookie:",
    ],
)
def test_a_long_text_of_beginnings_is_masked_to_its_end(piece):
    """Time that grew with the square of the length would run into the suite's timeout."""
    text = "@=-:'" + piece * (200_000 // len(piece)) + "\n token=abc"
    assert masked(text).endswith("token=***")


@pytest.mark.parametrize("name", ["access_token", "client_secret", "api-key", "sig", "X-Amz-Signature"])
def test_secrets_in_a_query_are_masked(name):
    assert masked(f"https://h/x?page=2&{name}=abc") == f"https://h/x?page=2&{name}=***"


def test_secrets_follow_their_items_through_a_list():
    first, second = masked(ACCOUNTS)
    assert unmasked([second, first], ACCOUNTS) == ACCOUNTS[::-1]
    assert unmasked([second], ACCOUNTS) == ACCOUNTS[1:]
    assert unmasked([first, {**second, "host": "c"}], ACCOUNTS)[1] == {"host": "c", "password": "second"}
    assert has_mask(unmasked([{**second, "host": "c"}, first], ACCOUNTS))


def test_a_mask_under_another_key_is_still_a_mask():
    assert has_mask(unmasked({"pw": MASK}, {"password": "abc"}))


@pytest.mark.parametrize("header", ["X-Functions-Key", "X-Auth-Key", "Authentication", "X-Signature"])
def test_a_secret_header_must_name_a_variable(header):
    with pytest.raises(ValueError, match="is a secret"):
        Job(name="ping", http={"url": "https://example.com", "headers": {header: "abc"}}).check_savable()


def test_a_project_completes_the_names_in_links_too():
    job = Job(name="first", project="shop", task="work", then=["second", {"job": "bank/third"}])
    assert [job.name, *(link.job for link in job.then)] == ["shop/first", "shop/second", "bank/third"]


@pytest.mark.parametrize(
    "text",
    [
        "https://h:8080/to/me@shop",
        "http://[::1]:80/a@b",
        "git@h:org/repo",
        "Invalid token: it has expired. Wrong password: try again",
        "backup --password-file /run/x --no-password --to x",
        "sudo -u shop date -u",
        "{'author': 'me', 'token': None}",
        '{"url":"https://shop.example","path":"/orders/7","to":"bob@example.com"}',
        "if token==expected: token_count=51234",
        'Traceback (most recent call last):\n    login(user, password=password).json()["id"]',
        '{"text": "***Alert***", "rating":"***"} stars=\'***\'',
    ],
)
def test_text_without_a_secret_is_left_alone(text):
    assert masked(text) == text
    assert not has_mask(text)
