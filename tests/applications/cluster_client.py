"""usage: python cluster_client.py PORT, the first of the six nodes that scripts/local-cluster runs."""

import sys

from redis import Redis, RedisCluster
from redis.cluster import LoadBalancingStrategy

from waiting import wait_until

port = int(sys.argv[1])
cluster = RedisCluster("127.0.0.1", port, decode_responses=True)
nodes = [Redis(port=port + at, decode_responses=True) for at in range(6)]
ids = [node.execute_command("CLUSTER", "MYID") for node in nodes]
values = {f"key:{n}": str(n) for n in range(200)}


def commands_reach_every_slot():
    cluster.mset_nonatomic(values)
    assert cluster.mget_nonatomic(list(values)) == list(values.values())
    assert set(cluster.scan_iter("key:*")) == set(values)
    pipeline = cluster.pipeline()
    for key in values:
        pipeline.get(key)
    assert pipeline.execute() == list(values.values())


def transactions_and_scripts_run_in_one_slot():
    assert cluster.pipeline(transaction=True).incr("{t}a").incr("{t}b").execute() == [1, 1]
    digest = cluster.script_load("return redis.call('incrby', KEYS[1], redis.call('get', KEYS[2]))")
    assert cluster.evalsha(digest, 2, "{t}a", "{t}b") == 2


def replicas_serve_reads():
    assert [node.wait(1, 0) for node in nodes[:3]] == [1, 1, 1]
    wait_until("replicas are listed", lambda: all(len(it) == 4 for it in slots_of(nodes[0])))
    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    reader = RedisCluster("127.0.0.1", port, decode_responses=True, load_balancing_strategy=strategy)
    assert all(reader.get(key) == value for key, value in values.items())
    assert sum(node.info("stats")["keyspace_hits"] for node in nodes[3:]) >= len(values)


def sharded_messages_arrive():
    listener = cluster.pubsub()
    listener.ssubscribe("news")
    wait_until("it has subscribed", lambda: cluster.spublish("news", "hello") == 1)
    wait_until("it arrives", lambda: (listener.get_sharded_message() or {}).get("data") == "hello")


def a_moving_slot_is_followed():
    slot = cluster.keyslot("b")
    cluster.mset({"{b}moved": 1, "{b}left": 1})
    nodes[1].execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[0])
    nodes[0].execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[1])
    for count, key in enumerate(["{b}moved", "{b}left"], 2):
        nodes[0].migrate("127.0.0.1", port + 1, key, 0, 60_000)
        assert [cluster.incr("{b}moved"), cluster.incr("{b}left")] == [count, count]
    for node in (nodes[1], nodes[0]):
        node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[1])
    assert cluster.mget("{b}moved", "{b}left") == ["3", "3"]


def a_failover_loses_no_write():
    count = 0

    def write():
        nonlocal count
        count += 1
        assert cluster.incr("{a}count") == count
        return nodes[2].role()[0] == "slave"

    nodes[5].execute_command("CLUSTER", "FAILOVER")
    wait_until("the roles have changed", write)
    assert write() and nodes[5].get("{a}count") == str(count)


def slots_of(node):
    return node.execute_command("CLUSTER", "SLOTS")


commands_reach_every_slot()
transactions_and_scripts_run_in_one_slot()
replicas_serve_reads()
sharded_messages_arrive()
a_moving_slot_is_followed()
a_failover_loses_no_write()
