"""usage: python partitions.py SERVER SENTINEL, as root of a network namespace of its own.

Three hosts on a bridge each run a server and a Sentinel. The master's host is cut off, twice, while
redis-py's Sentinel client writes. There must be one master at the end, and every write that WAIT
confirmed on both replicas must be on all three.
"""

import contextlib
import itertools
import os
import pathlib
import subprocess
import sys
import tempfile

from redis import Redis, Sentinel
from redis.backoff import NoBackoff
from redis.retry import Retry

from waiting import wait_until

server_program, sentinel_program = sys.argv[1:]
HOSTS = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
IMPATIENT = {"socket_timeout": 1, "socket_connect_timeout": 0.5, "retry": Retry(NoBackoff(), 0)}
cleanup = contextlib.ExitStack()


def spawn(*command, **options):
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(process.kill)
    return process


def ip(line, inside=()):
    subprocess.run([*inside, "ip", *line.split()], check=True)


def start_host(index, host):
    holder = spawn("unshare", "--net", "sleep", "600")
    own = os.readlink("/proc/self/ns/net")
    wait_until("it has a namespace", lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != own)
    inside = ("nsenter", "--target", str(holder.pid), "--net")
    ip(f"link add name port{index} up master bridge type veth peer name eth0 netns {holder.pid}")
    for line in (f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up"):
        ip(line, inside)
    folder = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    common = f"bind {host}\nprotected-mode no\n"
    upstream = f"replicaof {HOSTS[0]} 6379\n" if index else ""
    (folder / "server.conf").write_text(f"{common}repl-diskless-sync-delay 0\nrepl-timeout 5\nrepl-ping-replica-period 1\n{upstream}")
    (folder / "sentinel.conf").write_text(
        f"{common}sentinel monitor m {HOSTS[0]} 6379 2\n"
        "sentinel down-after-milliseconds m 1500\nsentinel failover-timeout m 4000\n"
    )
    return lambda *command: spawn(*inside, *command, cwd=folder)


def has_one_master():
    states = [server.info("replication") for server in servers]
    return sorted(state.get("master_link_status", "master") for state in states) == ["master", "up", "up"]


def knows_everyone(sentinel):
    master = sentinel.sentinel_master("m")
    return (master["num-slaves"], master["num-other-sentinels"]) == (2, 2)


def write(replicas):
    number = next(numbers)
    with client.pipeline(transaction=False) as pipeline:
        _, reached = pipeline.sadd("written", number).wait(replicas, 200).execute()
    if reached == 2:
        confirmed.add(number)
    return reached >= replicas


with cleanup:
    assert [path.split(":")[0].strip() for path in open("/proc/net/route")][1:] == [], "the namespace is not new"
    ip("link add name bridge up type bridge")
    ip("address add 10.0.0.254/24 dev bridge")
    runners = [start_host(index, host) for index, host in enumerate(HOSTS)]
    servers = [Redis(host, **IMPATIENT) for host in HOSTS]
    for run in runners:
        run(server_program, "server.conf")
    wait_until("the replicas attach", has_one_master)
    for run in runners:
        run(sentinel_program, "sentinel.conf", "--sentinel")
    sentinels = Sentinel([(host, 26379) for host in HOSTS], **IMPATIENT, sentinel_kwargs=IMPATIENT)
    wait_until("discovery is complete", lambda: all(map(knows_everyone, sentinels.sentinels)))
    client, numbers, confirmed = sentinels.master_for("m"), itertools.count(), set()

    for _ in range(2):
        for _ in range(50):
            wait_until("a write is confirmed", lambda: write(2))
        old = HOSTS.index(sentinels.discover_master("m")[0])
        ip(f"link set port{old} nomaster")
        # A client on its side of the partition can still write to it.
        stray = f"import redis; assert redis.Redis('{HOSTS[old]}').set('stray', 1)"
        assert runners[old](sys.executable, "-c", stray).wait() == 0
        wait_until("the client writes to a new master", lambda: write(1))
        ip(f"link set port{old} master bridge")
        wait_until("there is one master", has_one_master)
        wait_until("a write is confirmed", lambda: write(2))
        for server in servers:
            assert confirmed <= set(map(int, server.smembers("written")))
            assert not server.exists("stray")
