import pytest
from rich.cells import cell_len

from tests.cli.terminal import Terminal, fail

MISTAKES = [
    ("job list", 2, "did you mean 'jobs'"),
    ("jobs ls", 2, "did you mean 'list'"),
    ("jobs show nightyl", 1, "did you mean 'nightly'"),
    ("jobs show \udcff", 1, "no job named"),
    ("jobs run nightyl", 1, "did you mean 'nightly'"),
    ("jobs delete nightyl", 1, "did you mean 'nightly'"),
    ("jobs add b", 1, "task: Field required"),
    ("jobs add b --task t --every soon", 1, "not a duration"),
    ("jobs add b --task t --timezone Paris", 1, "did you mean 'Europe/Paris'"),
    ("jobs add b --task t --args 3", 1, "must be a list"),
    ("jobs add b --task t --args [no]", 2, "ambiguous"),
    ("jobs add b --task t --args [", 2, "line"),
    ("jobs add b --task t --set retyr=3", 1, "did you mean 'retry'"),
    ("jobs add b --task t --set 'retry={self: 1}'", 1, "unknown field 'self'"),
    ("jobs add b --task t --set queue", 2, "FIELD=VALUE"),
    ("jobs edit nightly", 2, "Say what to change"),
    ("jobs edit nightly --unset qeue", 2, "did you mean 'queue'"),
    ("jobs edit nightly --set name=b", 1, "cannot be renamed"),
    ("jobs backfill nightly monday friday", 1, "not a date"),
    ("jobs backfill nightly 2020-01-02 2020-01-01", 1, "before its start"),
    ("runs list --job nightyl", 1, "did you mean 'nightly'"),
    ("runs list --state faild", 1, "did you mean 'failed'"),
    ("runs list --since yesterday", 2, "an age such as"),
    ("runs tail --state faild", 1, "did you mean 'failed'"),
    ("runs show ''", 1, "no run"),
    ("dlq list --job nightyl", 1, "did you mean 'nightly'"),
    ("dlq replay", 2, "ids, a filter such as --job, or --all"),
    ("dlq discard abc --all", 2, "only one"),
    ("dlq export --purge", 2, "needs a FILE"),
    ("dlq import absent.jsonl", 2, "No such file"),
    ("sync absent.yaml", 1, "No such file"),
    ("sync jobs.txt", 1, "ends in .yaml"),
    ("sync - --prune", 2, "--source"),
    ("sync - --source code", 1, "is taken"),
    ("export absent/jobs.yaml", 1, "cannot be written"),
    ("preview 0 3 a b c", 2, "Put quotes"),
    ("preview '0 0 30 2 *'", 1, "never fires"),
    ("preview 5m --after 9999-01-01", 1, "between the years"),
    ("-A absent_app status", 1, "No module named 'absent_app'"),
]


def test_a_mistake_gets_a_sentence_and_an_exit_code(cli, driver):
    driver.save("nightly", every="1h")
    for line, code, expected in MISTAKES:
        result = cli(line, code)
        assert expected in result.stderr, line
        assert result.stdout == "", line


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("nonsense", "not a database URL"),
        ("sqlite:///notes.txt", "not a database"),
        ("postgresql://me:hunter2@/shop?host={folder}", "is not available"),
    ],
)
def test_an_unusable_database(given, expected, url, tmp_path):
    (tmp_path / "notes.txt").write_text("These are no tables. " * 10)
    message = Terminal(given.format(folder=tmp_path))("status", 1).stderr
    assert expected in message
    assert "hunter2" not in message


def test_a_missing_file_is_named_and_not_created(cli, tmp_path):
    result = cli("runs list --json")
    assert (result.stdout, list(tmp_path.iterdir())) == ("[]\n", [])
    assert f"There is no store at {tmp_path}" in result.stderr


def test_tables_fit_and_lose_nothing(cli, driver):
    name = "請求書" + "ж" * 150
    driver.save(name, schedule="*/5 9-17 1,15 1-6 mon-fri", timezone="Asia/Kathmandu")
    fail(driver, name, ValueError("long " * 200))
    for line in ("jobs list", "runs list", "dlq list"):
        shown = cli(line).stdout
        assert max(map(cell_len, shown.splitlines())) <= 80
        assert shown.count("ж") == 150
        assert "+0545" in shown


def test_stored_text_stays_text_and_secrets_stay_hidden(cli, driver):
    name, hostile = "[red]a[/b]:smile:", "[/i]\x1b[2J\x9b\r\x07"
    secrets = {"api_key": "hunter2", "to": "amqp://me:hunter2@host", "text": hostile}
    driver.save(name, description=hostile, kwargs=secrets)
    run = fail(driver, name, ValueError(hostile))
    cli(f"jobs pause '{name}' --reason '{hostile}'")
    for line in ("jobs list", f"jobs show '{name}'", "runs list", f"runs show {run}", "dlq list", "export"):
        for shown in (cli(line).stdout, cli(f"{line} --json").stdout):
            assert name in shown
            assert [part for part in ("\x1b", "\x9b", "\r", "\x07", "hunter2") if part in shown] == [], line


def test_help_fits_and_cuts_no_summary(cli):
    for group in ("", "jobs", "runs", "dlq"):
        lines = cli(f"{group} --help").stdout.splitlines()[1:]
        assert [line for line in lines if len(line) > 80 or line.endswith("...")] == []
