//! Start-up and shutdown: assembles all other modules into a server.

mod lifecycle;
mod listening;
mod services;
mod threads;

pub use services::Services;

use std::io;
use std::sync::Arc;

use crate::acl::Acl;
use crate::cluster::{self, Cluster};
use crate::command::{CommandTable, RoutingState};
use crate::config::{Config, IoDriver};
use crate::db::ServerHandle;
use crate::net::{self, Acceptor, ConnectionQueue, Reactor};
use crate::transport::listener::{Listener, Transport};
use crate::util::waker::Waker;
use crate::util::{allocator, background, clock};
use crate::{commands, metrics, persistence, process, replication, scripting};
use lifecycle::Lifecycle;

/// Returns the commands of all modules.
pub fn command_table() -> CommandTable {
    let groups = commands::groups().into_iter().chain([("scripting", scripting::commands())]);
    let groups = groups
        .chain(persistence::commands())
        .chain(replication::commands())
        .chain(metrics::commands())
        .chain(cluster::commands());
    CommandTable::new(groups)
}

/// Runs the server until the process exits. Returns only on failure.
pub fn run(mut config: Config) -> io::Result<()> {
    let commands = command_table().renamed(&config.renamed_commands).map_err(io::Error::other)?;
    let commands = Box::leak(Box::new(commands));
    process::start(&config)?;
    let acl = Acl::from_config(commands.for_acl(), &config).map_err(io::Error::other)?;
    allocator::start_returning_pages().map_err(|error| io::Error::other(error.to_string()))?;
    background::start();
    lifecycle::adjust_descriptor_limit(&mut config)?;
    let on_io_uring = chooses_io_uring(&config)?;

    let mut connection_queue = ConnectionQueue::default();
    let reactors: io::Result<Vec<_>> =
        (0..config.shards).map(|_| Reactor::new(&mut connection_queue)).collect();
    let (reactors, wakers): (Vec<_>, Vec<_>) = reactors?.into_iter().unzip();
    let acceptor = Arc::new(Acceptor::new(connection_queue.clone())?);
    let lifecycle = Lifecycle::new(&config, Arc::clone(&acceptor), on_io_uring)?;
    let mut services = Services::new(
        &config,
        Box::new(move |shared, socket, client_state, on_connect| {
            connection_queue.submit_outgoing(shared, socket, client_state, on_connect)
        }),
    );
    services.lifecycle = Some(lifecycle);
    if config.cluster_enabled {
        let listeners = Listener::bind_tcp(&config, cluster::bus_port(&config)?, Transport::Tcp)?;
        let sockets = listeners.into_iter().map(|listener| listener.socket).collect();
        services.cluster = Some(Cluster::new(&config, sockets)?);
    }

    let routing = Arc::new(RoutingState::new(config, acl));
    let shared = Arc::new(ServerHandle::new(routing, commands, services, wakers, clock::unix_ms()));
    threads::watch_signals(Arc::clone(&shared))?;
    threads::start_engine(&shared, reactors, on_io_uring)?;
    acceptor.run(&shared)
}

/// Returns a server without sockets, threads or persistence, for tools, benchmarks and tests.
pub fn offline(mut config: Config) -> io::Result<ServerHandle> {
    (config.appendonly, config.save) = Default::default();
    let commands = command_table().renamed(&config.renamed_commands).map_err(io::Error::other)?;
    let commands = Box::leak(Box::new(commands));
    let acl = Acl::from_config(commands.for_acl(), &config).map_err(io::Error::other)?;
    let services =
        Services::new(&config, Box::new(|_, _, _, _| Err(io::ErrorKind::Unsupported.into())));
    let wakers = (0..config.shards).map(|_| Waker::new(|| ())).collect();
    let routing = Arc::new(RoutingState::new(config, acl));
    Ok(ServerHandle::new(routing, commands, services, wakers, clock::unix_ms()))
}

fn chooses_io_uring(config: &Config) -> io::Result<bool> {
    if config.io_driver == IoDriver::Epoll {
        return Ok(false);
    }
    match net::probe_io_uring(config.shards) {
        Ok(()) => Ok(true),
        Err(error) if config.io_driver == IoDriver::IoUring => {
            Err(io::Error::other(format!("io_uring is not available: {error}")))
        }
        Err(error) => {
            log::info!(
                "io_uring is refused, too old or short of locked memory ({error}): using epoll"
            );
            Ok(false)
        }
    }
}
