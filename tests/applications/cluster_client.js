// usage: node cluster_client.js PORT, the first of the six nodes that scripts/local-cluster runs
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { Cluster, Redis } = require("ioredis");

const port = Number(process.argv[2]);
const range = (count) => [...Array(count).keys()];
const connect = (options) => new Cluster([{ host: "127.0.0.1", port }], options);
const cluster = connect({ shardedSubscribers: true, slotsRefreshTimeout: 60_000 });
const nodes = range(6).map((at) => new Redis(port + at, "127.0.0.1"));

const scenarios = {
  async commandsReachEverySlot() {
    await Promise.all(range(200).map((n) => cluster.set(`key:${n}`, n)));
    const values = await Promise.all(range(200).map((n) => cluster.get(`key:${n}`)));
    assert.deepEqual(values.map(Number), range(200));
    const sizes = await Promise.all(cluster.nodes("master").map((node) => node.dbsize()));
    assert.deepEqual([sizes.length, sizes.reduce((a, b) => a + b)], [3, 200]);
  },

  async transactionsAndScriptsRunInOneSlot() {
    const replies = await cluster.multi().incr("{t}a").incr("{t}b").exec();
    assert.deepEqual(replies, [[null, 1], [null, 1]]);
    const lua = "return redis.call('incrby', KEYS[1], redis.call('get', KEYS[2]))";
    cluster.defineCommand("add", { numberOfKeys: 2, lua });
    assert.equal(await cluster.add("{t}a", "{t}b"), 2);
  },

  async shardedMessagesArrive() {
    await cluster.ssubscribe("news");
    const [message] = await Promise.all([once(cluster, "smessage"), cluster.spublish("news", "hi")]);
    assert.deepEqual(message.slice(0, 2), ["news", "hi"]);
  },

  async aMovingSlotIsFollowed() {
    const [source, target] = await Promise.all([0, 1].map((at) => nodes[at].cluster("MYID")));
    const slot = await cluster.cluster("KEYSLOT", "b");
    await cluster.mset("{b}moved", 1, "{b}left", 1);
    await nodes[1].cluster("SETSLOT", slot, "IMPORTING", source);
    await nodes[0].cluster("SETSLOT", slot, "MIGRATING", target);
    for (const [count, key] of [[2, "{b}moved"], [3, "{b}left"]]) {
      await nodes[0].migrate("127.0.0.1", port + 1, key, 0, 60_000);
      assert.deepEqual([await cluster.incr("{b}moved"), await cluster.incr("{b}left")], [count, count]);
    }
    for (const at of [1, 0]) await nodes[at].cluster("SETSLOT", slot, "NODE", target);
    assert.deepEqual(await cluster.mget("{b}moved", "{b}left"), ["3", "3"]);
  },

  async aFailoverLosesNoWrite() {
    let count = 0;
    const write = async () => assert.equal(await cluster.incr("{a}count"), ++count);
    await nodes[5].cluster("FAILOVER");
    while ((await nodes[2].role())[0] !== "slave") await write();
    await write();
    assert.equal(Number(await nodes[5].get("{a}count")), count);
  },
};

(async () => {
  for (const [name, scenario] of Object.entries(scenarios)) {
    console.log(name);
    await scenario();
  }
  process.exit(0);
})();
