//! The services, and the order in which they start, run and stop.
//!
//! The core reaches the layers above it only through this struct.

use super::lifecycle::Lifecycle;
use crate::cluster::Cluster;
use crate::commands::migrate::Migrations;
use crate::config::{Config, ShutdownFlags};
use crate::db::{
    AuxFields, Configurable, DebugCommand, EffectSink, Exclusive, KeyObserver, MetricSource,
};
use crate::metrics::Metrics;
use crate::persistence::Persistence;
use crate::replication::{Adopt, Replication};
use crate::resp::Result;
use crate::scripting::Scripting;

pub struct Services {
    pub scripting: Scripting,
    pub replication: Replication,
    /// `None` unless `cluster-enabled` is set.
    pub cluster: Option<Cluster>,
    pub persistence: Persistence,
    pub metrics: Metrics,
    pub migrations: Migrations,
    /// `None` in an offline server, which has no sockets, threads or files of its own.
    pub(super) lifecycle: Option<Lifecycle>,
}

impl Services {
    /// Returns the services of an offline server.
    pub(super) fn new(config: &Config, adopt: Adopt) -> Services {
        Services {
            scripting: Scripting::new(config),
            replication: Replication::new(adopt),
            cluster: None,
            persistence: Persistence::default(),
            metrics: Metrics::default(),
            migrations: Migrations::default(),
            lifecycle: None,
        }
    }

    /// Runs once, before any client is served, on a thread that is not pinned.
    pub fn start(&self, cx: &mut Exclusive) -> Result<()> {
        // Loading depends on the role, so replication and the cluster start first.
        self.replication.start(cx)?;
        self.cluster.iter().try_for_each(|cluster| cluster.start(cx))?;
        if self.lifecycle.is_some() {
            self.persistence.start(cx)?;
        }
        self.metrics.start(cx)?;
        self.lifecycle.iter().try_for_each(|lifecycle| lifecycle.start(cx))
    }

    /// Runs ten times a second, and must take only microseconds.
    pub fn tick(&self, cx: &mut Exclusive) {
        self.replication.tick(cx);
        self.cluster.iter().for_each(|cluster| cluster.tick(cx));
        self.persistence.tick(cx);
        self.metrics.tick(cx);
        self.migrations.tick(cx);
    }

    /// Runs at start-up, once the data that were saved with `aux_fields` are loaded.
    pub fn finish_loading(&self, cx: &mut Exclusive, aux_fields: &AuxFields) {
        self.replication.loaded(cx, aux_fields);
        self.cluster.iter().for_each(|cluster| cluster.loaded(cx));
    }

    /// Runs after FLUSHALL of the live data.
    pub fn finish_flush_all(&self, cx: &mut Exclusive) {
        self.replication.flushed_all(cx);
        self.persistence.discard_snapshot(cx);
    }

    /// Exits the process, now or once the replicas have caught up. After an error the server keeps
    /// running.
    pub fn shut_down(&self, cx: &mut Exclusive, flags: ShutdownFlags) -> Result<()> {
        if self.replication.delays_shutdown(cx, flags) {
            return Ok(());
        }
        self.replication.log_lag(cx);
        self.lifecycle.iter().try_for_each(|lifecycle| {
            self.persistence.close(cx, flags)?;
            lifecycle.exit(cx.config())
        })
    }

    /// Returns the observers of key changes, in the order in which they are called.
    #[inline]
    pub fn key_observers(&self) -> &'static [&'static dyn KeyObserver] {
        crate::client::KEY_OBSERVERS
    }

    /// The journal comes last, because it runs the callbacks that wait for the end of a batch.
    #[inline]
    pub fn effect_sinks(&self) -> [&dyn EffectSink; 2] {
        [&self.replication, &self.persistence]
    }

    pub fn configurables(&self) -> Vec<&dyn Configurable> {
        let mut services: Vec<&dyn Configurable> = vec![&self.replication];
        services.extend(self.cluster.iter().map(|cluster| cluster as &dyn Configurable));
        services.push(&self.persistence);
        services.extend(self.lifecycle.iter().map(|lifecycle| lifecycle as &dyn Configurable));
        services
    }

    pub fn metric_sources(&self) -> Vec<&dyn MetricSource> {
        let mut sources: Vec<&dyn MetricSource> = vec![
            &self.metrics,
            &self.scripting,
            &self.replication,
            &self.persistence,
            &self.migrations,
        ];
        sources.extend(self.cluster.iter().map(|cluster| cluster as &dyn MetricSource));
        sources.extend(self.lifecycle.iter().map(|lifecycle| lifecycle as &dyn MetricSource));
        sources
    }

    pub fn list_debug_commands(&self) -> Vec<DebugCommand> {
        let mut commands = self.scripting.debug_commands();
        commands.extend(self.replication.debug_commands());
        commands.extend(self.persistence.debug_commands());
        commands.extend(self.cluster.iter().flat_map(Cluster::debug_commands));
        commands
    }
}
