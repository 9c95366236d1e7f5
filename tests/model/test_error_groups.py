import pytest

from celery_tempus.model.error_groups import error_place, error_type

LIBRARY, PYTHON = "/venv/lib/python3.12/site-packages", "/usr/lib/python3.12"


def traceback(*files):
    frames = (f'  File "{file}", line {line}, in f{line}\n    go()\n' for line, file in enumerate(files, 1))
    return f"Traceback (most recent call last):\n{''.join(frames)}KeyError: 1\n"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("KeyError: 'order: 17'", "KeyError"),
        ("KeyError", "KeyError"),
        ("HttpError: 503 Service Unavailable", "HttpError: 503"),
        ("HttpError: no answer from order 17", "HttpError"),
        ("Step shop.bill failed: KeyError: 17", "Step shop.bill failed: KeyError"),
        (None, ""),
    ],
)
def test_a_type_leaves_the_message_out(error, expected):
    assert error_type(error) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            traceback("/app/tasks.py", "/app/bank.py", f"{LIBRARY}/httpx/a.py", f"{PYTHON}/ssl.py"),
            "bank.py:2 in f2",
        ),
        (traceback(r"C:\app\tasks.py", "<string>"), "tasks.py:1 in f1"),
        (traceback(f"{LIBRARY}/shop/tasks.py", f"{LIBRARY}/httpx/a.py"), "tasks.py:1 in f1"),
        (
            traceback("/app/a.py", "/app/cause.py") + "\nDuring handling\n\n" + traceback("/app/b.py"),
            "b.py:1 in f1",
        ),
        (traceback("/src/celery_tempus/http_jobs/calling.py"), None),
        (None, None),
    ],
)
def test_a_place_is_the_last_line_of_the_apps_own_code(text, expected):
    assert error_place(text) == expected
