//! The breakdown of memory use, for INFO, MEMORY STATS and MEMORY DOCTOR.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use crate::client::ClientFlags;
use crate::db::{Context, MemoryOverhead, defragment};
use crate::keyspace::Table;
use crate::resp::Reply;
use crate::util::allocator::{self, Heap};
use crate::util::background;
use crate::util::metric::MetricVisitor;

/// Below this, fixed overhead dominates and MEMORY DOCTOR reports nothing.
const MIN_DIAGNOSED_BYTES: usize = 5 << 20;

/// The allocated bytes at start-up and at their peak.
#[derive(Default)]
pub struct MemoryHistory {
    startup_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    peak_ms: AtomicI64,
}

impl MemoryHistory {
    pub fn record_startup(&self, now_ms: i64) {
        self.startup_bytes.store(self.record_peak(now_ms), Relaxed);
    }

    /// Samples the allocated bytes, and returns them.
    pub fn record_peak(&self, now_ms: i64) -> usize {
        let used_bytes = allocator::used_bytes();
        if self.peak_bytes.fetch_max(used_bytes, Relaxed) < used_bytes {
            self.peak_ms.store(now_ms, Relaxed);
        }
        used_bytes
    }
}

pub struct Report {
    used: usize,
    resident: usize,
    peak: usize,
    peak_ms: i64,
    startup: usize,
    /// Includes the slabs, which do not use the global allocator.
    heap: Heap,
    clients: usize,
    client_count: usize,
    /// Unsent output that refers to stored values, and unsent output that was copied.
    client_output: [usize; 2],
    replicas: usize,
    exempt: usize,
    services: MemoryOverhead,
    /// Indexed by database: its key count, and the bytes of its indexes.
    databases: Vec<(usize, usize)>,
}

fn format_bytes(bytes: usize) -> String {
    match (bytes.max(1).ilog2() / 10).min(5) {
        0 => format!("{bytes}B"),
        power => format!(
            "{:.2}{}",
            bytes as f64 / 1024f64.powi(power as i32),
            b" KMGTP"[power as usize] as char
        ),
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

impl Report {
    /// Needs every shard.
    pub fn new(cx: &Context) -> Report {
        let memory = &cx.shared.services.metrics.memory;
        let tables = || cx.shards().flat_map(|shard| shard.keyspace.tables.iter());
        let (mut heap, mapped) =
            (allocator::heap(), tables().map(Table::mapped_bytes).sum::<usize>());
        heap.allocated_bytes += tables().map(Table::used_bytes).sum::<usize>();
        heap.active_bytes += mapped;
        heap.resident_bytes += mapped;
        let mut client_output = [0, 0];
        let (mut buffers, all_clients) = ([0, 0], cx.shared.clients.lock());
        for client in all_clients.values().filter(|client| client.is_open()) {
            let session = client.session.lock();
            if !session.client_state.flags.contains(ClientFlags::REPLICA) {
                let (shared_bytes, copied_bytes) = client.gauges.get_output_bytes();
                client_output = [client_output[0] + shared_bytes, client_output[1] + copied_bytes];
            }
            buffers[usize::from(session.client_state.flags.contains(ClientFlags::REPLICA))] +=
                client.memory_bytes(&session);
        }
        let database = |db: usize| {
            let tables = cx.shards().map(|shard| &shard.keyspace.tables[db]);
            tables.fold((0, 0), |(keys, bytes), table| {
                (keys + table.len(), bytes + table.index_bytes())
            })
        };
        // Services take their own locks, and may need this one.
        let (client_count, mut services) = (all_clients.len(), MemoryOverhead::default());
        drop(all_clients);
        for source in cx.shared.services.metric_sources() {
            source.measure_memory(cx, &mut services);
        }
        Report {
            services,
            used: memory.record_peak(cx.now_ms),
            resident: allocator::resident_bytes().0,
            peak: memory.peak_bytes.load(Relaxed),
            peak_ms: memory.peak_ms.load(Relaxed),
            startup: memory.startup_bytes.load(Relaxed),
            heap,
            clients: buffers[0],
            client_output,
            client_count,
            replicas: buffers[1],
            exempt: cx.shared.budget.exempt_bytes.load(Relaxed).max(0) as usize
                + cx.shared.budget.get_snapshot_backlog_bytes()
                + allocator::Exemption::total_bytes(),
            databases: (0..cx.config().databases).map(database).collect(),
        }
    }

    /// Returns the memory that services hold, by its name in MEMORY STATS.
    fn held_by_others(&self) -> [(&'static str, usize); 6] {
        let services = &self.services;
        [
            ("replication.backlog", services.replication_backlog_bytes),
            ("cluster.links", services.cluster_link_bytes),
            ("aof.buffer", services.journal_buffer_bytes),
            ("lua.caches", services.script_source_bytes),
            ("functions.caches", services.function_source_bytes),
            ("script.VMs", services.script_vm_bytes + services.function_vm_bytes),
        ]
    }

    fn index_bytes(&self) -> usize {
        self.databases.iter().map(|(_, bytes)| bytes).sum()
    }

    fn overhead(&self) -> usize {
        let others: usize = self.held_by_others().iter().map(|(_, bytes)| bytes).sum();
        self.startup + self.clients + self.replicas.max(self.exempt) + self.index_bytes() + others
    }

    fn dataset(&self) -> usize {
        self.used.saturating_sub(self.overhead())
    }

    fn dataset_percent(&self) -> f64 {
        100.0 * ratio(self.dataset(), self.used.saturating_sub(self.startup))
    }

    /// Returns each step from allocated to resident memory: its names in INFO and in MEMORY STATS,
    /// and the bytes after and before it.
    fn list_overheads(&self) -> [(&'static str, &'static str, usize, usize); 4] {
        let Heap { allocated_bytes, active_bytes, resident_bytes } = self.heap;
        [
            ("allocator_frag", "allocator-fragmentation", active_bytes, allocated_bytes),
            ("allocator_rss", "allocator-rss", resident_bytes, active_bytes),
            ("rss_overhead", "rss-overhead", self.resident, resident_bytes),
            ("mem_fragmentation", "fragmentation", self.resident, self.used),
        ]
    }

    pub fn write_info(&self, cx: &Context, visitor: &mut dyn MetricVisitor) {
        let (host, services) = (rustix::system::sysinfo(), &self.services);
        for (name, bytes) in [
            ("used_memory", self.used),
            ("used_memory_rss", self.resident),
            ("used_memory_peak", self.peak),
            ("total_system_memory", host.totalram as usize * host.mem_unit as usize),
            ("maxmemory", cx.config().maxmemory),
            ("used_memory_lua", services.script_vm_bytes),
            ("used_memory_vm_total", services.script_vm_bytes + services.function_vm_bytes),
            ("used_memory_scripts", services.script_source_bytes + services.function_source_bytes),
        ] {
            visitor.add(name, bytes);
            visitor.add(format!("{name}_human"), format_bytes(bytes));
        }
        let policy = cx.config().get([&b"maxmemory-policy"[..]]);
        visitor.add("maxmemory_policy", &*String::from_utf8_lossy(&policy[0].1));
        visitor
            .add("used_memory_peak_perc", format!("{:.2}%", 100.0 * ratio(self.used, self.peak)));
        visitor.add("used_memory_dataset_perc", format!("{:.2}%", self.dataset_percent()));
        for (name, _, after, before) in self.list_overheads() {
            visitor.add_decimal(format!("{name}_ratio"), ratio(after, before));
            visitor.add(format!("{name}_bytes"), after as isize - before as isize);
        }
        let discards = background::discards();
        for (name, value) in [
            ("used_memory_peak_time", self.peak_ms as usize / 1000),
            ("used_memory_overhead", self.overhead()),
            ("used_memory_startup", self.startup),
            ("used_memory_dataset", self.dataset()),
            ("allocator_allocated", self.heap.allocated_bytes),
            ("allocator_active", self.heap.active_bytes),
            ("allocator_resident", self.heap.resident_bytes),
            // jemalloc is not asked to keep such pages, and an index is never in two tables.
            ("allocator_muzzy", 0),
            ("mem_overhead_db_hashtable_rehashing", 0),
            // A full sync uses one connection, and slots move key by key.
            ("mem_replica_full_sync_buffer", 0),
            ("mem_cluster_slot_migration_output_buffer", 0),
            ("mem_cluster_slot_migration_input_buffer", 0),
            ("mem_cluster_slot_migration_input_buffer_peak", 0),
            ("mem_snapshot_backlog", cx.shared.budget.get_snapshot_backlog_bytes()),
            ("mem_clients_normal_shared", self.client_output[0]),
            ("mem_clients_normal_unshared", self.client_output[1]),
            ("mem_aof_buffer", services.journal_buffer_bytes),
            ("mem_cluster_links", services.cluster_link_bytes),
            ("used_memory_vm_eval", services.script_vm_bytes),
            ("used_memory_vm_functions", services.function_vm_bytes),
            ("used_memory_scripts_eval", services.script_source_bytes),
            ("used_memory_functions", services.function_source_bytes),
            ("mem_not_counted_for_evict", self.exempt),
            ("mem_clients_slaves", self.replicas),
            ("mem_clients_normal", self.clients),
            ("active_defrag_running", cx.shards().any(defragment::is_compacting).into()),
            ("lazyfree_pending_objects", discards.pending_values),
        ] {
            visitor.add(name, value);
        }
        visitor.add_counter("lazyfreed_objects", discards.finished_values as u64);
        let version = tikv_jemalloc_ctl::version::read().unwrap_or_default();
        visitor.add(
            "mem_allocator",
            format!("jemalloc-{}", version.split('-').next().unwrap_or_default()),
        );
    }

    pub fn reply_stats(&self, reply: &mut Reply) {
        let (open, key_count) =
            (reply.open(), self.databases.iter().map(|(keys, _)| keys).sum::<usize>());
        let counts = [
            ("peak.allocated", self.peak),
            ("total.allocated", self.used),
            ("startup.allocated", self.startup),
            ("clients.slaves", self.replicas),
            ("clients.normal", self.clients),
            ("overhead.db.hashtable.lut", self.index_bytes()),
            ("overhead.total", self.overhead()),
            ("keys.count", key_count),
            (
                "keys.bytes-per-key",
                self.used.saturating_sub(self.startup).checked_div(key_count).unwrap_or(0),
            ),
            ("dataset.bytes", self.dataset()),
            ("allocator.allocated", self.heap.allocated_bytes),
            ("allocator.active", self.heap.active_bytes),
            ("allocator.resident", self.heap.resident_bytes),
            ("allocator.muzzy", 0),
            ("overhead.db.hashtable.rehashing", 0),
            ("db.dict.rehashing.count", 0),
        ];
        let counts = [&counts[..], &self.held_by_others()].concat();
        for &(name, count) in &counts {
            reply.bulk(name);
            reply.count(count);
        }
        let in_use = self.databases.iter().enumerate().filter(|(_, (keys, _))| *keys > 0);
        for (db, (_, index_bytes)) in in_use.clone() {
            reply.bulk(format!("db.{db}"));
            reply.map(2);
            // Expiry has no index of its own.
            for (name, bytes) in
                [("overhead.hashtable.main", *index_bytes), ("overhead.hashtable.expires", 0)]
            {
                reply.bulk(name);
                reply.count(bytes);
            }
        }
        let shares = [
            ("dataset.percentage", self.dataset_percent()),
            ("peak.percentage", 100.0 * ratio(self.used, self.peak)),
        ];
        for (name, percent) in shares {
            reply.bulk(name);
            reply.double(percent);
        }
        for (_, name, after, before) in self.list_overheads() {
            reply.bulk(if name == "fragmentation" { name.into() } else { format!("{name}.ratio") });
            reply.double(ratio(after, before));
            reply.bulk(format!("{name}.bytes"));
            reply.integer(after as i64 - before as i64);
        }
        reply.close(
            open,
            Reply::map,
            counts.len() + in_use.count() + shares.len() + 2 * self.list_overheads().len(),
        );
    }

    pub fn diagnose(&self) -> String {
        if self.used < MIN_DIAGNOSED_BYTES {
            return "This server holds too little for a diagnosis to mean anything.\n".into();
        }
        let (used, unused) = (format_bytes(self.used), self.resident.saturating_sub(self.used));
        let findings = [
            (self.peak > self.used * 3 / 2).then(|| format!("Use peaked at {}, against {used} now. Size the host for the peak.", format_bytes(self.peak))),
            (unused > self.used * 2 / 5 && unused > 32 << 20).then(|| {
                format!("{} is resident but unused. Compaction returns that within a minute; MEMORY PURGE hurries the allocator.", format_bytes(unused))
            }),
            (self.clients > self.client_count * (200 << 10)).then(|| {
                format!("Clients' buffers hold {}. CLIENT LIST shows whose, and maxmemory-clients limits them.", format_bytes(self.clients))
            }),
            (self.replicas > 10 << 20).then(|| {
                format!("{} is kept for replicas. INFO replication shows which one lags.", format_bytes(self.replicas))
            }),
        ];
        let report: String =
            findings.into_iter().flatten().map(|finding| format!(" * {finding}\n")).collect();
        if report.is_empty() { "No memory problem shows.\n".into() } else { report }
    }
}

pub fn write_stats(cx: &Context, visitor: &mut dyn MetricVisitor) {
    visitor.add_counter(
        "evicted_keys",
        cx.shards().map(|shard| shard.stats.evicted_keys).sum::<u64>(),
    );
    visitor.add_counter("evicted_clients", cx.shared.budget.evicted_clients.load(Relaxed));
    let moved_keys: u64 = cx.shards().map(|shard| shard.stats.compacted_keys).sum();
    visitor.add("active_defrag_hits", moved_keys);
    visitor.add("active_defrag_key_hits", moved_keys);
    // Compaction moves every value that it visits.
    visitor.add("active_defrag_misses", 0);
    visitor.add("active_defrag_key_misses", 0);
    for (name, episodes) in [
        ("eviction_exceeded", &cx.shared.budget.monitor.over_limit),
        ("active_defrag", &cx.shared.defragmenter.compacting),
    ] {
        let (total_ms, current_ms) = episodes.lock().lengths_ms(cx.now_ms);
        visitor.add_counter(format!("total_{name}_time"), total_ms as u64);
        visitor.add(format!("current_{name}_time"), current_ms);
    }
}
