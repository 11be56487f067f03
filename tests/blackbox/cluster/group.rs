//! A cluster for a test, and a client that writes to it while it changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::support::*;

const COUNTERS: usize = 150;

#[derive(Default)]
pub struct Group {
    pub servers: Vec<Server>,
    pub ids: Vec<String>,
    bus_ports: Vec<Port>,
    /// Killed for good, or until further notice.
    pub absent: Vec<usize>,
}

impl Group {
    pub fn of_rutiles(masters: usize, count: usize) -> Group {
        Group::form(
            (0..count).map(|at| Server::rutile().shards(1 + (at + 1) % 3)).collect(),
            masters,
        )
    }

    /// The first are masters with equal shares, and the others their replicas in turn.
    pub fn form(launches: Vec<ServerBuilder>, masters: usize) -> Group {
        let mut group = Group::default();
        launches.into_iter().for_each(|launch| _ = group.start(launch));
        for at in 0..masters {
            let (first, end) = (at * 16_384 / masters, (at + 1) * 16_384 / masters);
            group.client(at).ok(format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            group.client(at).ok(format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        }
        (1..group.servers.len()).for_each(|at| group.meet(at, 0));
        group.wait_until_settled();
        (masters..group.servers.len()).for_each(|at| group.replicate(at, at % masters));
        group.wait_until_settled();
        group
    }

    pub fn start(&mut self, launch: ServerBuilder) -> usize {
        let bus_port = Port::reserve();
        // However slow the machine is, no node is taken for dead before a test asks for that.
        let settings = "--cluster-enabled yes --cluster-node-timeout 60000 \
                        --cluster-ping-interval 200 --enable-debug-command yes \
                        --repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --cluster-port";
        let launch = launch.args(&settings.split_whitespace().collect::<Vec<_>>());
        let server = launch.args(&[&bus_port.number.to_string()]).start();
        self.ids.push(server.client().ok("CLUSTER MYID").text());
        self.servers.push(server);
        self.bus_ports.push(bus_port);
        self.servers.len() - 1
    }

    pub fn meet(&self, at: usize, other: usize) {
        self.client(at).ok(format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            self.port(other),
            self.bus_port(other)
        ));
    }

    pub fn replicate(&self, at: usize, master: usize) {
        self.client(at).ok(format!("CLUSTER REPLICATE {}", self.ids[master]));
        self.wait_until_follows(at, master);
    }

    #[track_caller]
    pub fn wait_until_follows(&self, at: usize, master: usize) {
        wait_until("it replicates", || {
            let info = self.client(at).ok("INFO replication").text();
            info.contains(&format!("master_port:{}\r", self.port(master)))
                && info.contains("master_link_status:up")
        });
    }

    #[track_caller]
    pub fn wait_until_master(&self, at: usize) {
        wait_until("it is a master", || self.client(at).info("role") == "master");
    }

    /// A manual failover.
    #[track_caller]
    pub fn hand_over(&self, from: usize, to: usize) {
        self.client(to).ok("CLUSTER FAILOVER");
        self.wait_until_master(to);
        self.wait_until_follows(from, to);
        self.wait_until_settled();
    }

    /// Runs `during` with failure detection quick enough to wait for.
    pub fn impatiently(&mut self, during: impl FnOnce(&mut Group)) {
        let set = |group: &Group, timeout_ms: u64| {
            for at in group.present() {
                group.client(at).ok(format!("CONFIG SET cluster-node-timeout {timeout_ms}"));
            }
        };
        set(self, 1500);
        during(self);
        set(self, 60_000);
    }

    /// An automatic failover.
    #[track_caller]
    pub fn kill_master(&mut self, master: usize, heir: usize) {
        self.kill(master);
        self.impatiently(|group| group.wait_until_master(heir));
        self.wait_until_settled();
    }

    pub fn kill(&mut self, at: usize) {
        self.servers[at].kill();
        self.absent.push(at);
    }

    pub fn restart(&mut self, at: usize) {
        self.servers[at].restart();
        self.absent.retain(|&other| other != at);
    }

    pub fn client(&self, at: usize) -> Client {
        self.servers[at].client()
    }

    pub fn port(&self, at: usize) -> u16 {
        self.servers[at].port()
    }

    pub fn ports(&self) -> Vec<u16> {
        self.present().map(|at| self.port(at)).collect()
    }

    pub fn bus_port(&self, at: usize) -> u16 {
        self.bus_ports[at].number
    }

    pub fn redirection(&self, code: &str, slot: u16, to: usize) -> String {
        format!("-{code} {slot} 127.0.0.1:{}", self.port(to))
    }

    pub fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.servers.len()).filter(|at| !self.absent.contains(at))
    }

    /// Until all running nodes are up, and say the same of each other's masters and slots.
    #[track_caller]
    pub fn wait_until_settled(&self) {
        let view = |viewer| {
            let mut client = self.client(viewer);
            let nodes = client.ok("CLUSTER NODES").text();
            let describe = |at: usize| {
                let line = nodes
                    .lines()
                    .find(|line| line.starts_with(&self.ids[at]) && !line.contains("fail"))?;
                let words: Vec<_> = line.split(' ').collect();
                Some(format!("{} {}", words[3], words[8..].join(" ")))
            };
            let is_up = client.ok("CLUSTER INFO").text().contains("cluster_state:ok");
            self.present().map(describe).collect::<Option<Vec<_>>>().filter(|_| is_up)
        };
        wait_until("the nodes agree", || {
            let views: Vec<_> = self.present().map(view).collect();
            views.iter().all(|view| view.is_some() && *view == views[0])
        });
    }

    /// Moves every slot in which `from` has a key, step by step as redis-cli does.
    pub fn move_slots_with_keys(&self, from: usize, to: usize) {
        let (mut source, mut target) = (self.client(from), self.client(to));
        let keys = source.ok("KEYS *").texts();
        let slots: std::collections::BTreeSet<_> =
            keys.iter().map(|key| source.ok(["CLUSTER", "KEYSLOT", key]).int()).collect();
        assert!(!slots.is_empty());
        for slot in slots {
            target.ok(format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.ids[from]));
            source.ok(format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.ids[to]));
            while let [key] = &source.ok(format!("CLUSTER GETKEYSINSLOT {slot} 1")).texts()[..] {
                source.ok(format!("MIGRATE 127.0.0.1 {} {key} 0 10000", self.port(to)));
            }
            for client in [&mut target, &mut source] {
                client.ok(format!("CLUSTER SETSLOT {slot} NODE {}", self.ids[to]));
            }
        }
        self.wait_until_settled();
    }
}

/// A cluster client with no slot map: it follows redirections, and tries again after refusals.
pub struct Follower {
    ports: Vec<u16>,
    clients: HashMap<u16, Client>,
}

impl Follower {
    pub fn new(ports: Vec<u16>) -> Follower {
        Follower { ports, clients: HashMap::new() }
    }

    /// `None` if the connection broke after the command was sent.
    pub fn call(&mut self, command: &str) -> Option<Value> {
        let (mut port, mut is_asking, start) = (self.ports[0], false, Instant::now());
        loop {
            assert!(start.elapsed() < TIMEOUT, "no one serves {command}");
            let reply =
                match self.connection(port, is_asking).map(|client| client.try_call(command)) {
                    Some(Ok(reply)) if !reply.is_error() => {
                        // The next command goes here first.
                        self.ports.sort_by_key(|&other| other != port);
                        return Some(reply);
                    }
                    Some(Ok(refusal)) => refusal.to_string(),
                    Some(Err(_)) => return None,
                    None => "-CLUSTERDOWN".into(),
                };
            is_asking = reply.starts_with("-ASK ");
            if is_asking || reply.starts_with("-MOVED ") {
                port = reply.rsplit(':').next().unwrap().parse().unwrap();
                self.ports.extend(Some(port).filter(|port| !self.ports.contains(port)));
            } else {
                assert!(
                    ["-CLUSTERDOWN", "-TRYAGAIN", "-LOADING"]
                        .iter()
                        .any(|code| reply.starts_with(code)),
                    "{reply}"
                );
                std::thread::sleep(Duration::from_millis(10));
                self.ports.rotate_left(1);
                port = self.ports[0];
            }
        }
    }

    /// One that has just been seen to work.
    fn connection(&mut self, port: u16, is_asking: bool) -> Option<&mut Client> {
        let mut client = self.clients.remove(&port).or_else(|| Client::connect(port).ok())?;
        client.try_call(if is_asking { "ASKING" } else { "PING" }).ok()?;
        Some(self.clients.entry(port).or_insert(client))
    }
}

/// Increments counters, and checks that each reply is one more than the last.
pub struct Load {
    progress: Arc<(AtomicUsize, AtomicBool)>,
    thread: Option<JoinHandle<Vec<i64>>>,
}

fn counter(number: usize) -> String {
    format!("{{{}}}counter:{number}", number % 30)
}

impl Load {
    pub fn start(ports: Vec<u16>) -> Load {
        let progress: Arc<(AtomicUsize, AtomicBool)> = Arc::default();
        let shared = Arc::clone(&progress);
        let thread = std::thread::spawn(move || {
            let (mut follower, mut counts) = (Follower::new(ports), vec![0; COUNTERS]);
            for number in (0..COUNTERS).cycle().take_while(|_| !shared.1.load(SeqCst)) {
                counts[number] += 1;
                let reply = follower
                    .call(&format!("INCR {}", counter(number)))
                    .expect("no master is killed");
                assert_eq!(reply.int(), counts[number], "{}", counter(number));
                shared.0.fetch_add(1, SeqCst);
                std::thread::sleep(Duration::from_micros(200));
            }
            counts
        });
        Load { progress, thread: Some(thread) }
    }

    #[track_caller]
    pub fn wait_for_writes(&self, count: usize) {
        let expected = self.progress.0.load(SeqCst) + count;
        wait_until("writes go on", || {
            assert!(
                !self.thread.as_ref().is_some_and(JoinHandle::is_finished),
                "the load has failed"
            );
            self.progress.0.load(SeqCst) >= expected
        });
    }

    pub fn finish_and_check(mut self, group: &Group) {
        self.wait_for_writes(COUNTERS);
        self.progress.1.store(true, SeqCst);
        let (counts, mut follower) =
            (self.thread.take().unwrap().join().unwrap(), Follower::new(group.ports()));
        for (number, count) in counts.into_iter().enumerate() {
            assert_eq!(
                follower.call(&format!("GET {}", counter(number))).unwrap().text(),
                count.to_string()
            );
        }
        let masters = group.present().filter(|&at| group.client(at).info("role") == "master");
        assert_eq!(
            masters.map(|at| group.client(at).ok("DBSIZE").int()).sum::<i64>(),
            COUNTERS as i64
        );
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.1.store(true, SeqCst);
    }
}
