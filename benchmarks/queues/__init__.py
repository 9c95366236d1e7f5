"""The task queues. Each `*_app` module is one queue's app, which its workers and its callers import.

| a module has | which |
| --- | --- |
| `prepare()` | makes the tables |
| `work(concurrency)` | runs a worker, which calls `stamps.wait_for_start()` before it takes a task |
| `call(numbers)` | calls `noop` for each number, one by one |
| `call_in_bulk(numbers)` | does so in one call |
| `relay(count)` | starts that many tasks, of which each sets off the next |
| `chain(count)` | starts a chain that is declared as a whole |
| `fan_out(count)` | starts that many steps, and a join that stamps their sum |

It lacks those for which its queue has nothing. The servers' URLs come from the environment.
"""

import os


def database_url(scheme=None):
    url = os.environ["BENCH_DATABASE_URL"]
    return f"{scheme}://{url.partition('://')[2]}" if scheme else url


def broker_url():
    return os.environ["BENCH_BROKER_URL"]
