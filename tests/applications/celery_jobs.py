"""usage: python celery_jobs.py PORT. Runs tasks through a Celery worker process."""

import os
import subprocess
import sys

from celery import Celery, chain, chord, group

if __name__ == "__main__":
    os.environ["SERVER_URL"] = f"redis://127.0.0.1:{sys.argv[1]}"

app = Celery(broker=os.environ["SERVER_URL"] + "/0", backend=os.environ["SERVER_URL"] + "/1")


@app.task(name="add", acks_late=True)
def add(a, b):
    return a + b


@app.task(name="total")
def total(numbers):
    return sum(numbers)


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.05)
    return self.request.retries


def check():
    def result(task):
        return task.get(timeout=60)

    assert result(group(add.s(n, n) for n in range(100)).delay()) == list(range(0, 200, 2))
    assert result(chain(add.s(1, 2), add.s(3), add.s(4)).delay()) == 10
    assert result(chord([add.s(n, 0) for n in range(20)], total.s()).delay()) == 190
    assert result(add.apply_async((1, 1), queue="urgent", priority=6)) == 2
    assert result(flaky.delay()) == 2
    assert isinstance(add.delay(1, "one").get(timeout=60, propagate=False), TypeError)
    assert app.control.ping(timeout=30, limit=1)


if __name__ == "__main__":
    options = "-A celery_jobs worker --concurrency 2 --queues celery,urgent --without-mingle"
    worker = subprocess.Popen([sys.executable, "-m", "celery", *options.split()])
    try:
        check()
    finally:
        worker.terminate()
        worker.wait()
