import pytest

from tests.sources.importers.checks import changes, instants

SAMPLE = r"""
MAILTO=ops@example.com
# Nightly backup
0 3 * * *  cd /srv && /usr/local/bin/backup.sh --day $(date +\%F)
PATH = "/opt/bin:/bin"
CRON_TZ=Asia/Tokyo
@daily	mail -s hi joe%Dear Joe,%100\% done
"""


@pytest.fixture
def import_text(run_import):
    def run(text, *options, code=0):
        content = text if isinstance(text, bytes) else text.encode()
        options = ("--task", "shell", "--timezone", "UTC", "--json", *options)
        return run_import("crontab", "-", *options, input=content, code=code)

    return run


@pytest.mark.parametrize("text", [SAMPLE, "\ufeff" + SAMPLE.strip().replace("\n", "\r\n")])
def test_lines_become_jobs(text, import_text, driver):
    assert "MAILTO is not carried over" in import_text(text).stderr
    backup, mail = driver.jobs.list()
    assert (backup.name[:-6], mail.name[:-6]) == ("cron-backup-", "cron-mail-")
    assert backup.args == ["cd /srv && /usr/local/bin/backup.sh --day $(date +%F)"]
    assert (backup.kwargs, backup.zone, backup.description) == ({}, "UTC", "Nightly backup")
    assert (mail.args, mail.zone, mail.overlap) == (["mail -s hi joe"], "Asia/Tokyo", "allow")
    assert mail.kwargs == {"env": {"PATH": "/opt/bin:/bin"}, "stdin": "Dear Joe,\n100% done\n"}
    assert f"{mail.next_run_at:%H:%M}" == "15:00"


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ("13 * fri", [4, 11, 13, 18]),
        ("*/2 * fri", [11, 25, 1, 15]),
        ("1-31/2 * fri", [3, 4, 5, 7]),
        ("1-7 * */6", [5, 6, 2, 3]),
        ("* * 7", [6, 13, 20, 27]),
    ],
)
def test_days_are_ored_unless_one_starts_with_a_star(days, expected, import_text, driver):
    import_text(f"0 0 {days} true")  # the clock is at Tuesday, 1 January
    assert [instant.day for instant in instants(*driver.jobs.list(), count=4)] == expected


def test_names_survive_edits_and_repeats_are_kept(import_text, driver):
    text = "0 1 * * * report\n0 2 * * * report\n0 2 * * * report\n"
    first = changes(import_text(text))
    assert len(first) == 3
    edited = changes(import_text("@hourly other\n" + text.replace("0 1", "0 5")))
    assert [edited[name]["action"] for name in first] == ["unchanged"] * 3
    assert "differs in schedule" in edited[min(first)]["note"]
    assert len(driver.jobs.list()) == 4


def test_bad_lines_are_listed_and_stop_no_other(import_text, driver):
    bad = {
        "@reboot start": "@reboot",
        "61 * * * * late": "minute",
        "0 3 * * *": "then a command",
        "0 0 3 * * ? quartz": "one more time field",
        "0 3 * * * root backup": "--system",
        "0 3 * * * %input": "no command",
        "-": "then a command",
    }
    found = changes(import_text("\n".join([*bad, "@daily good", "CRON_TZ=Pariss", "@daily lost"]), code=3))
    for number, reason in enumerate(bad.values(), 1):
        assert reason in found[f"line {number}"]["error"]
    assert "Europe/Paris" in found["line 10"]["error"]
    assert [job.args for job in driver.jobs] == [["good"]]


def test_a_system_file_has_users(import_text, driver):
    result = import_text("@daily www-data php cron.php\n@daily /bin/job now", "--system", code=3)
    assert "no user name" in result.stderr
    assert [(job.args, job.kwargs) for job in driver.jobs] == [(["php cron.php"], {"user": "www-data"})]


def test_what_the_task_cannot_take_is_listed(import_text, driver):
    @driver.app.task(name="shell", shared=False)
    def shell(command): ...

    plain, piped = changes(import_text("A=1\n@daily plain\n@daily cat%input", code=3)).values()
    assert "without A" in plain["note"]
    assert "stdin" in piped["error"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"#" * (2**20 + 1), "1 MiB"), (b"\n@daily caf\xe9", "line 2"), ("@daily a".encode("utf-16-le"), "NUL")],
    ids=["large", "latin-1", "utf-16"],
)
def test_an_unreadable_file_imports_nothing(content, message, import_text, driver):
    assert message in import_text(content, code=1).stderr
    assert not driver.store.exists


def test_the_zone_is_checked_or_named(run_import):
    command = ("crontab", "-", "--task", "shell", "--dry-run")
    assert "Europe/Paris" in run_import(*command, "--timezone", "Pariss", code=2).stderr
    assert "this machine's zone" in run_import(*command, input="@daily a").stderr
