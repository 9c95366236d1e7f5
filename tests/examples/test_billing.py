import shutil
from pathlib import Path

from tests.scheduler.stepping import move_to_start_of_hour
from tests.support.waiting import wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "billing"


def test_the_walkthrough_tells_its_whole_story(cluster):
    shutil.copy(EXAMPLE / "billing.py", cluster.folder)
    env = {"BROKER_URL": cluster.broker_url, "DATABASE_URL": cluster.database_url}
    move_to_start_of_hour(cluster)
    cluster.beat(app="billing", env=env)
    cluster.worker(app="billing", env=env)
    wait_for(lambda: cluster.tempus.jobs.get("close-day"), "beat to declare the jobs")

    printed = cluster.python((EXAMPLE / "walkthrough.py").read_text(), env=env, timeout=120)

    story, mail = printed.split("The mail that was sent:\n")
    assert "['ConnectionError: the gateway is busy', 'NoRetry: the card has expired']" in story
    assert "which has the same key" in story
    assert "order 1 is paid" in story
    assert "  True\n" in story
    assert sorted(line.strip() for line in mail.splitlines()) == [
        "Order 1 is still unpaid.",
        "Statement of 2024-05-01: 42.00 EUR.",
        "Statement of 2024-05-02: 42.00 EUR.",
        "The price list of north was rebuilt for sales.",
        "billing.charge gave up: NoRetry: the card has expired",
    ]
