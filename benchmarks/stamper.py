"""The observing process: pops the queue and prints each message's arrival time and first argument."""

import re
import sys
import time

import redis

FIRST_ARGUMENT = re.compile(rb'"argsrepr": ?"[\[(]\'([^\']*)')
BUSY = 0.003


def main(url):
    client = redis.Redis.from_url(url, socket_timeout=None)
    client.ping()
    print("ready", file=sys.stderr)
    before = 0.0
    while True:
        _, messages = client.blmpop(0, 1, "celery", direction="RIGHT", count=5000)
        now = time.time()
        names = b" ".join(found[1] for found in map(FIRST_ARGUMENT.search, messages) if found)
        sys.stdout.buffer.write(b"%f %s\n" % (now, names))
        sys.stdout.buffer.flush()
        # In a stream, waking for each message would take CPU from the scheduler that is being measured.
        if len(messages) > 1 or now - before < BUSY:
            time.sleep(BUSY)
        before = now


if __name__ == "__main__":
    main(sys.argv[1])
