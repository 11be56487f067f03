//! What a request costs in the engine alone: one thread, no sockets, 1M keys.
//!
//! `cargo bench --bench engine -- SHARDS DEPTH TEMPLATE...`, with the templates of `compare`.
//! The kernel's share and most of the noise are gone, so small changes to the hot path show.

#[path = "compare/template.rs"]
#[allow(dead_code, reason = "`compare` uses more of it")]
mod template;

use std::sync::Arc;
use std::time::Instant;

use rutile::engine::Peer;
use rutile::engine::{Engine, Frontend, Worker};
use rutile::util::allocator::Allocator;
use rutile::util::{background, clock};
use rutile::{config, server};

use template::Template;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const CONNECTIONS: usize = 16;
const REQUESTS_PER_ROUND: usize = 16_384;
const ROUNDS: usize = 100;

struct Reactor {
    front: Frontend,
    worker: Worker,
    slots: Vec<u32>,
}

impl Reactor {
    fn start(shards: &str) -> Reactor {
        background::start();
        let config = config::from_args(["--shards", shards]).expect("a number");
        let shared = Arc::new(server::offline(config).expect("default settings"));
        let client_state = shared.routing().get_initial_state();
        let engine = Arc::new(Engine::start(shared).expect("nothing to load"));
        let mut frontend = Frontend::new(Arc::clone(&engine), 0);
        let slots =
            (0..CONNECTIONS).map(|_| frontend.connections.open(Peer::default(), client_state));
        Reactor { slots: slots.collect(), front: frontend, worker: Worker::new(engine, 0) }
    }

    /// Gives each connection an equal piece of `input`, and drops the replies.
    fn turn(&mut self, input: &[u8]) {
        let Reactor { front: frontend, worker, slots } = self;
        frontend.set_time(clock::unix_ms());
        for (&slot, piece) in slots.iter().zip(input.chunks(input.len() / CONNECTIONS)) {
            frontend.connections.receive(slot, piece);
        }
        while frontend.has_work() {
            frontend.publish();
            worker.work_until(frontend.get_awaited_position(), &mut || ());
            frontend.retire();
        }
        while let Some((slot, _)) = frontend.connections.next_action() {
            while let Some(output) = frontend.connections.take_output(slot) {
                frontend.connections.mark_sent(slot, output.len());
            }
        }
    }

    /// The median round's ns per request.
    fn time(&mut self, template: &str, depth: usize) -> f64 {
        let mut template = Template::new(template, 1);
        let copies = depth.div_ceil(template.requests) * CONNECTIONS;
        let (mut input, requests) = (template.bytes.repeat(copies), copies * template.requests);
        let turns = REQUESTS_PER_ROUND.div_ceil(requests);
        let mut round = || {
            let turn = |_| {
                template.renumber(&mut input);
                let start = Instant::now();
                self.turn(&input);
                start.elapsed().as_nanos()
            };
            (0..turns).map(turn).sum::<u128>()
        };
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
        rounds.sort_unstable();
        rounds[ROUNDS / 2] as f64 / (turns * requests) as f64
    }
}

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [shards, depth, templates @ ..] = &args[..] else {
        return println!("Usage: engine SHARDS DEPTH 'GET key:000000{{1000000}}' ...");
    };
    let mut reactor = Reactor::start(shards);
    reactor.time("SET key:000000{+1000000} {x32}", 64);
    for template in templates {
        println!("{:7.1} ns  {template}", reactor.time(template, depth.parse().expect("a number")));
    }
}
