//! The reactors' threads, and the one that waits for signals.

use std::sync::{Arc, OnceLock};
use std::{io, thread};

use crossbeam_utils::sync::WaitGroup;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::db::{ServerHandle, Task};
use crate::engine::Engine;
use crate::net::Reactor;

/// Lua recurses on the C stack.
const REACTOR_STACK_BYTES: usize = 8 << 20;

/// Starts the reactors and the engine. The drivers are created first, so that their buffers count
/// as start-up memory.
pub fn start_engine(
    shared: &Arc<ServerHandle>,
    reactors: Vec<Reactor>,
    on_io_uring: bool,
) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    // Reactors are pinned only to reserved cores, since a pinned thread cannot leave a busy core.
    let has_dedicated_cpus = !shared.routing().config.server_cpulist.is_empty();
    let pins = has_dedicated_cpus && cpus.len() == reactors.len();
    let (drivers, engine) = (WaitGroup::new(), Arc::new(OnceLock::new()));
    for (index, reactor) in reactors.into_iter().enumerate() {
        let (driver, engine, cpu) =
            (drivers.clone(), Arc::clone(&engine), pins.then(|| cpus[index]));
        let await_engine = move || {
            drop(driver);
            Arc::clone(engine.wait())
        };
        thread::Builder::new()
            .name(format!("shard-{index}"))
            .stack_size(REACTOR_STACK_BYTES)
            .spawn(move || {
                cpu.into_iter().for_each(pin);
                reactor.run(on_io_uring, await_engine).expect("a reactor's I/O failed");
            })?;
    }
    drivers.wait();
    let started = Engine::start(Arc::clone(shared)).map_err(io::Error::other)?;
    engine.get_or_init(|| Arc::new(started));
    Ok(())
}

fn pin(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    if let Err(error) = sched_setaffinity(None, &only) {
        log::warn!("Could not pin a reactor to CPU {cpu}: {error}");
    }
}

pub fn watch_signals(shared: Arc<ServerHandle>) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGHUP) {
            let config = &shared.routing().config;
            let (name, flags) = match signal {
                SIGTERM => ("SIGTERM", config.shutdown_on_sigterm),
                _ => ("SIGINT", config.shutdown_on_sigint),
            };
            log::warn!("Received {name} scheduling shutdown...");
            shared.submit(Task::exclusive(move |cx| {
                if let Err(error) = cx.shared.services.shut_down(cx, flags) {
                    log::warn!(
                        "{name} received but errors trying to shut down the server: {error}"
                    );
                }
            }));
        }
    })?;
    Ok(())
}
