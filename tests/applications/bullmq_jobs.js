// usage: node bullmq_jobs.js PORT          checks BullMQ's main features
//        node bullmq_jobs.js PORT JOBS     prints how many trivial jobs go through in a second
const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const [port, jobCount] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };
const range = (count) => [...Array(count).keys()];
const bulk = (count) => range(count).map((n) => ({ name: "job", data: { n } }));

// Runs `scenario` on a queue of its own. `work(processor)` starts a worker.
async function withQueue(name, scenario) {
  const queue = new Queue(name, { connection });
  const events = new QueueEvents(name, { connection, lastEventId: "0" });
  const workers = [];
  const work = (processor, options) =>
    workers.push(new Worker(name, processor, { connection, ...options }));
  const results = async (jobs) => {
    events.setMaxListeners(0);
    queue.setMaxListeners(0);
    return Promise.all(jobs.map((job) => job.waitUntilFinished(events, 60_000)));
  };
  await scenario({ queue, work, results });
  await Promise.all([...workers, events].map((part) => part.close()));
  await queue.obliterate({ force: true });
  await queue.close();
}

const scenarios = {
  async eachJobRunsOnce({ queue, work, results }) {
    const seen = [];
    range(3).forEach(() => work(async ({ data }) => (seen.push(data.n), data.n ** 2), { concurrency: 8 }));
    assert.deepEqual(await results(await queue.addBulk(bulk(500))), range(500).map((n) => n * n));
    assert.deepEqual(seen.sort((a, b) => a - b), range(500));
    assert.equal(await queue.getCompletedCount(), 500);
  },

  async prioritiesAndDelays({ queue, work, results }) {
    const order = [];
    const jobs = [];
    for (const priority of [3, 1, 2_000_000, 2]) jobs.push(await queue.add(`p${priority}`, {}, { priority }));
    work(async ({ name }) => order.push(name));
    await results(jobs);
    await results([await queue.add("later", {}, { delay: 100 })]);
    assert.deepEqual(order, ["p1", "p2", "p3", "p2000000", "later"]);
  },

  async retries({ queue, work, results }) {
    work(async ({ attemptsMade }) => (attemptsMade < 2 ? assert.fail("not yet") : attemptsMade));
    assert.deepEqual(await results([await queue.add("a", {}, { attempts: 3, backoff: 20 })]), [2]);
    await assert.rejects(results([await queue.add("b", {})]), /not yet/);
  },

  async flows({ queue, work, results }) {
    const sum = (values) => Object.values(values).reduce((a, b) => a + b, 0);
    work(async (job) => job.data.n ?? sum(await job.getChildrenValues()));
    const flow = new FlowProducer({ connection });
    const children = bulk(20).map((job) => ({ ...job, queueName: queue.name }));
    const { job } = await flow.add({ name: "total", queueName: queue.name, data: {}, children });
    assert.deepEqual(await results([job]), [190]);
    await flow.close();
  },

  // Draining passes thousands of values through Lua's unpack.
  async largeDrain({ queue }) {
    await queue.addBulk(bulk(7500));
    await queue.drain();
    assert.equal(await queue.getWaitingCount(), 0);
  },
};

async function measure() {
  const queue = new Queue("speed", { connection, defaultJobOptions: { removeOnComplete: true } });
  const worker = new Worker("speed", async () => {}, { connection, concurrency: 50 });
  let left = jobCount;
  const done = new Promise((resolve) => worker.on("completed", () => --left || resolve()));
  const start = performance.now();
  for (let sent = 0; sent < jobCount; sent += 500) await queue.addBulk(bulk(Math.min(500, jobCount - sent)));
  await done;
  console.log(Math.round((jobCount / (performance.now() - start)) * 1000));
  await Promise.all([worker.close(), queue.close()]);
}

async function check() {
  for (const [name, scenario] of Object.entries(scenarios)) await withQueue(name, scenario);
}

(jobCount ? measure() : check()).catch((error) => {
  console.error(error);
  process.exit(1);
});
