"""usage: python rq_jobs.py PORT. Runs jobs through two RQ worker processes."""

import subprocess
import sys

from redis import Redis
from rq import Queue, Retry

url = f"redis://127.0.0.1:{sys.argv[1]}"
connection = Redis.from_url(url)
high, low = Queue("high", connection=connection), Queue("low", connection=connection)

squares = [low.enqueue("operator.mul", n, n) for n in range(30)]
first = high.enqueue("operator.add", 1, 2)
dependent = high.enqueue("operator.add", 3, 4, depends_on=[first, squares[-1]])
failing = low.enqueue("operator.truediv", 1, 0, retry=Retry(max=2))
assert dependent.get_status() == "deferred"

# A worker on one queue waits with BLMOVE, and one on several with BLPOP.
command = [sys.executable, "-m", "rq.cli", "worker", "--url", url]
workers = [subprocess.Popen(command + queues) for queues in (["low"], ["high", "low"])]
try:
    late = low.enqueue("operator.neg", 5, depends_on=dependent)
    values = [job.latest_result(timeout=60).return_value for job in [*squares, dependent, late]]
    assert values == [n * n for n in range(30)] + [7, -5], values
    assert "ZeroDivisionError" in failing.latest_result(timeout=60).exc_string
finally:
    for worker in workers:
        worker.terminate()
        worker.wait()

assert low.finished_job_registry.count == 31
assert low.failed_job_registry.get_job_ids() == [failing.id]
