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
        "0 3 * * * www-data php cron.php": "--no-system",
        "0 3 * * * ayse /opt/backup --all": "may be a user",
        "0 3 * * * ayse -n cd /srv && make": "may be a user",
        "0 3 * * * -s /opt/backup": 'overlap="skip"',
        "0 3 * * * -n": "no command",
        "0 3 * * * %input": "no command",
        "-": "then a command",
    }
    found = changes(import_text("\n".join([*bad, "@daily good", "CRON_TZ=Pariss", "@daily lost"]), code=3))
    for number, reason in enumerate(bad.values(), 1):
        assert reason in found[f"line {number}"]["error"]
    assert "Europe/Paris" in found[f"line {len(bad) + 3}"]["error"]
    assert [job.args for job in driver.jobs] == [["good"]]


def test_a_system_file_has_users(import_text, driver):
    result = import_text("@daily www-data php cron.php\n@daily /bin/job now", "--system", code=3)
    assert "no user name" in result.stderr
    assert [(job.args, job.kwargs) for job in driver.jobs] == [(["php cron.php"], {"user": "www-data"})]


@pytest.mark.parametrize(
    ("line", "options", "command"),
    [
        ("-n /opt/backup -n", [], "/opt/backup -n"),
        ("-q -n /opt/backup", [], "/opt/backup"),
        ("root -n /opt/backup", ["--system"], "/opt/backup"),
    ],
)
def test_crons_own_options_are_no_part_of_the_command(line, options, command, import_text, driver):
    assert "-n is not carried over" in import_text(f"0 3 * * * {line}", *options).stderr
    assert [job.args for job in driver.jobs] == [[command]]


def test_only_a_line_in_doubt_needs_to_be_told_that_it_has_no_user(import_text, driver):
    plain = ["php8.2 cron.php", "sh job.sh", "our-report --all", "our-report > log", "A=1 our-report"]
    import_text("".join(f"@daily {command}\n" for command in plain))
    import_text("@daily our-report weekly", "--no-system")
    assert {job.args[0] for job in driver.jobs} == {*plain, "our-report weekly"}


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
