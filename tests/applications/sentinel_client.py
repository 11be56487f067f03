"""usage: SERVER=PROGRAM python sentinel_client.py PORT

Gives the server on PORT a replica and a Sentinel, stops it, and has redis-py find its successor.
"""

import contextlib
import os
import pathlib
import subprocess
import sys
import tempfile

from redis import Redis, Sentinel

from waiting import wait_until

master_port, replica_port, sentinel_port = (int(sys.argv[1]) + at for at in range(3))
cleanup = contextlib.ExitStack()


def start(port, config, *options):
    folder = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    (folder / "conf").write_text(f"bind 127.0.0.1\nport {port}\n{config}\n")
    process = cleanup.enter_context(subprocess.Popen([os.environ["SERVER"], "conf", *options], cwd=folder))
    cleanup.callback(process.kill)


with cleanup:
    old = Redis(port=master_port, retry=None)
    old.config_set("repl-diskless-sync-delay", 0)
    start(replica_port, f"replicaof 127.0.0.1 {master_port}")
    wait_until("the replica attaches", lambda: old.wait(1, 100) == 1)
    start(sentinel_port, f"sentinel monitor m 127.0.0.1 {master_port} 1", "--sentinel")
    sentinel = Sentinel([("127.0.0.1", sentinel_port)], decode_responses=True)
    wait_until("the Sentinel knows the replica", lambda: sentinel.discover_slaves("m"))
    writer, reader = sentinel.master_for("m"), sentinel.slave_for("m")
    assert writer.pipeline(transaction=False).incr("n").wait(1, 0).execute() == [1, 1]
    assert (reader.get("n"), reader.role()[0]) == ("1", "slave")

    old.shutdown(nosave=True)
    # Until now, no server could be taken for dead just because the machine is slow.
    sentinel.sentinels[0].execute_command("SENTINEL", "DEBUG", "tilt-trigger", 60_000)
    sentinel.sentinel_set("m", "down-after-milliseconds", 1500)
    wait_until("writes go on", lambda: writer.set("after", 1))
    assert sentinel.discover_master("m") == ("127.0.0.1", replica_port)
    assert writer.incr("n") == 2
