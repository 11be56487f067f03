//! Redis Cluster: this server as one node among others, which may be stock Redis or Valkey.
//!
//! The protocol is a [`Machine`] behind a lock. The [`bus`] thread feeds it packets and time, so no
//! load on the data path delays a pong. CLUSTER commands take the same lock. What the machine
//! decides reaches clients through [`apply`], as a new slot map at one point in their order.

mod apply;
mod bus;
mod commands;
mod file;
mod identity;
mod machine;
mod messages;
pub(crate) mod packet;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::config::Config;
use crate::db::{
    Configurable, Context, DebugCommand, Exclusive, MemoryOverhead, MetricSource, ServerHandle,
};
use crate::resp::Result;
use crate::util::clock;
use crate::util::metric::{MetricVisitor, Section};
use file::NodesFile;
use machine::{Machine, Ms, Unsaved};
use messages::Backlog;

pub use commands::commands;

/// A service only of a server that has `cluster-enabled`.
pub struct Cluster {
    machine: Mutex<Machine>,
    /// Locked after the machine, so that files are written in the order of their states.
    file: Mutex<NodesFile>,
    /// Until its thread starts.
    bus: Mutex<Option<bus::Bus>>,
    waker: mio::Waker,
    outgoing: Mutex<Backlog>,
    incoming: Mutex<Backlog>,
    is_catch_up_due: AtomicBool,
    /// What DEBUG SLEEP has asked of the bus.
    due_sleep: Mutex<Duration>,
    started: (Instant, Ms),
}

/// The port to listen on for other nodes.
pub fn bus_port(config: &Config) -> io::Result<u16> {
    machine::bus_port(config).ok_or_else(|| {
        io::Error::other("The cluster bus is on the port plus 10000: use a port up to 55535, or set cluster-port")
    })
}

impl Cluster {
    /// Reads this node's state, or makes a new node.
    pub fn new(config: &Config, listeners: Vec<socket2::Socket>) -> io::Result<Cluster> {
        let started = (Instant::now(), clock::unix_ms());
        let mut machine = Machine::new(Arc::new(config.clone()), started.1, fastrand::Rng::new());
        let (file, text) = NodesFile::open(&config.cluster_config_file)?;
        if text.trim().is_empty() {
            log::info!("No cluster configuration found, I'm {}", machine.me().id);
        } else {
            machine.load(&text).map_err(|line| {
                io::Error::other(format!(
                    "Corrupted cluster config file {}: {line:?}",
                    config.cluster_config_file
                ))
            })?;
            log::info!("Node configuration loaded, I'm {}", machine.me().id);
        }
        file.write(&machine.to_file(), std::mem::take(&mut machine.unsaved))?;
        let (bus, waker) = bus::Bus::new(listeners)?;
        let (outgoing, incoming, is_catch_up_due, due_sleep) = Default::default();
        let (machine, file, bus) = (Mutex::new(machine), Mutex::new(file), Mutex::new(Some(bus)));
        Ok(Cluster {
            machine,
            file,
            bus,
            waker,
            outgoing,
            incoming,
            is_catch_up_due,
            due_sleep,
            started,
        })
    }

    fn of(shared: &ServerHandle) -> &Cluster {
        shared.services.cluster.as_ref().expect("cluster mode is enabled")
    }

    fn now_ms(&self) -> Ms {
        self.started.1 + self.started.0.elapsed().as_millis() as Ms
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        let mut machine = self.machine.lock();
        machine.now = self.now_ms();
        machine
    }

    /// Unlocks the machine. On return, any change of `least` weight is in the file.
    fn save(&self, mut machine: MutexGuard<'_, Machine>, least: Unsaved) -> io::Result<()> {
        let unsaved = machine.unsaved;
        let text = (unsaved >= least).then(|| {
            machine.unsaved = Unsaved::Nothing;
            machine.to_file()
        });
        let file = self.file.lock();
        drop(machine);
        text.map_or(Ok(()), |text| file.write(&text, unsaved))
    }

    /// A node that cannot remember its votes must not take part.
    fn save_or_exit(&self, machine: MutexGuard<'_, Machine>, least: Unsaved) {
        if let Err(error) = self.save(machine, least) {
            log::error!("Fatal: can't update cluster config file: {error}");
            std::process::exit(1);
        }
    }

    fn sleep_if_asked(&self) {
        let duration = std::mem::take(&mut *self.due_sleep.lock());
        std::thread::sleep(duration);
    }

    fn wake_bus(&self) {
        // If this fails, the next tick does the work.
        let _ = self.waker.wake();
    }
}

impl Cluster {
    pub fn start(&self, cx: &mut Exclusive) -> Result<()> {
        self.catch_up(cx, &mut self.lock());
        let (bus, shared) =
            (self.bus.lock().take().expect("it starts once"), Arc::clone(cx.shared));
        let thread = std::thread::Builder::new().name("cluster".into());
        let started = thread.spawn(move || bus.run(&shared));
        started.map(drop).map_err(|error| format!("Cannot start the cluster bus: {error}").into())
    }

    pub fn tick(&self, cx: &mut Exclusive) {
        if let Some(mut machine) = self.machine.try_lock() {
            self.catch_up(cx, &mut machine);
        }
    }

    pub fn loaded(&self, cx: &mut Exclusive) {
        let mut machine = self.lock();
        apply::account_for_keys(cx, &mut machine);
        self.catch_up(cx, &mut machine);
    }

    pub fn sleep(&self, duration: Duration) {
        *self.due_sleep.lock() = duration;
        self.wake_bus();
    }

    pub fn debug_commands(&self) -> Vec<DebugCommand> {
        commands::debug_commands()
    }
}

impl Configurable for Cluster {
    fn configure(&self, cx: &mut Exclusive, _: &Config) -> Result<()> {
        let mut machine = self.lock();
        machine.configure(Arc::clone(&cx.routing().config));
        self.catch_up(cx, &mut machine);
        Ok(())
    }
}

impl MetricSource for Cluster {
    fn visit_metrics(&self, _: &Context, section: Section, visitor: &mut dyn MetricVisitor) {
        if section == Section::Clients {
            visitor.add("cluster_connections", self.lock().links.len());
        }
    }

    fn measure_memory(&self, _: &Context, overhead: &mut MemoryOverhead) {
        let unsent_bytes: usize = self.lock().links.values().map(|link| link.unsent_bytes).sum();
        overhead.cluster_link_bytes = unsent_bytes + self.outgoing.lock().bytes();
    }

    fn reset_stats(&self, cx: &mut Exclusive) {
        commands::slot_stats::forget_costs(cx, |_, _| true);
        self.lock().stats = Default::default();
    }
}
