//! Settings of Redis and Valkey that have no meaning here, each with the reason.
//!
//! They are checked as Redis checks them and keep their value for CONFIG GET and REWRITE. Those
//! marked `only_default` would change behaviour that users rely on, so other values are refused.

use super::Config;
use super::structured::Addresses;
use super::syntax::*;

settings! {
    pub(super) struct Inert {}

    /// Every shard's thread does its own I/O; see `shards`.
    io_threads: u32 = Integer(1, 256), "1", immutable;
    /// Every shard's thread does its own I/O.
    io_threads_do_reads: String = TEXT, "no", hidden;
    /// Timers run when they are due, not at a fixed rate.
    hz: u32 = Clamped(1, 500), "10";
    /// Timers run when they are due.
    dynamic_hz: bool = YesNo, "yes";
    /// A batch holds all that has arrived.
    lookahead: u32 = Integer(1, INT), "16";
    /// Prefetching is always on.
    prefetch_batch_max_size: u32 = Integer(0, 128), "16", hidden;
    /// A thread of its own accepts connections.
    max_new_connections_per_cycle: u32 = Integer(1, 1000), "10";
    /// A thread of its own accepts connections.
    max_new_tls_connections_per_cycle: u32 = Integer(1, 1000), "1";
    /// Background threads follow `server-cpulist`.
    bio_cpulist: String = TEXT, "", immutable, alias = "bio_cpulist";
    /// Nothing is forked.
    aof_rewrite_cpulist: String = TEXT, "", immutable, alias = "aof_rewrite_cpulist";
    /// Nothing is forked.
    bgsave_cpulist: String = TEXT, "", immutable, alias = "bgsave_cpulist";
    /// Nothing is forked, so huge pages are never copied.
    disable_thp: bool = YesNo, "yes", immutable;

    /// Tables grow a small segment at a time.
    activerehashing: bool = YesNo, "yes";
    /// Expired keys are found by an index, not by sampling.
    active_expire_effort: u32 = Integer(1, 10), "1";
    /// An expired key is hidden from every command, nested or not.
    lazyexpire_nested_arbitrary_keys: bool = YesNo, "yes", hidden;
    /// Freeing a large value never holds up a shard.
    lazyfree_lazy_user_del: bool = YesNo, "no";
    /// Freeing a database never holds up a shard.
    replica_lazy_flush: bool = YesNo, "no", alias = "slave-lazy-flush";
    /// Memory is given back without being asked.
    activedefrag: bool = YesNo, "no";
    /// See `activedefrag`.
    active_defrag_cycle_min: u32 = Integer(1, 99), "1";
    /// See `activedefrag`.
    active_defrag_cycle_max: u32 = Integer(1, 99), "25";
    /// See `activedefrag`.
    active_defrag_cycle_us: u32 = Integer(0, 100_000), "500", hidden;
    /// See `activedefrag`.
    active_defrag_threshold_lower: u32 = Integer(0, 1000), "10";
    /// See `activedefrag`.
    active_defrag_threshold_upper: u32 = Integer(0, 1000), "100";
    /// See `activedefrag`.
    active_defrag_ignore_bytes: u64 = Memory(1, LONG), "100mb";
    /// See `activedefrag`.
    active_defrag_max_scan_fields: u64 = Integer(1, LONG), "1000";
    /// See `activedefrag`.
    jemalloc_bg_thread: bool = YesNo, "yes";
    /// INFO has no histograms of keys' memory.
    key_memory_histograms: bool = YesNo, "no";
    /// Lists are not compressed.
    list_compress_depth: u32 = Integer(0, INT), "0";
    /// Redis ignores it too.
    list_max_ziplist_entries: String = TEXT, "", hidden;
    /// Redis ignores it too.
    list_max_ziplist_value: String = TEXT, "", hidden;
    /// There is no array type.
    array_slice_size: u32 = Integer(256, 65536), "4096";
    /// There is no array type.
    array_sparse_kmax: u32 = Integer(0, 256), "10";
    /// There is no array type.
    array_sparse_kmin: u32 = Integer(0, 256), "5";
    /// There are no vector sets.
    vset_force_single_threaded_execution: bool = YesNo, "no";

    /// A rewritten journal always starts from an RDB file.
    aof_use_rdb_preamble: bool = YesNo, "yes";
    /// The journal has its own format.
    aof_timestamp_enabled: bool = YesNo, "no";
    /// Old journal files are always removed.
    aof_disable_auto_gc: bool = YesNo, "no", hidden;
    /// Snapshots are written with direct I/O.
    aof_rewrite_incremental_fsync: bool = YesNo, "yes";
    /// Snapshots are written with direct I/O.
    rdb_save_incremental_fsync: bool = YesNo, "yes";
    /// Replication leaves no files behind.
    rdb_del_sync_files: bool = YesNo, "no";
    /// Every payload is checked in full.
    sanitize_dump_payload: &'static str = OneOf(&["no", "yes", "clients"]), "no";
    /// Clients are answered throughout loading.
    loading_process_events_interval_bytes: u32 = Integer(1024, INT), "524288", hidden;
    /// A full sync uses one connection.
    repl_rdb_channel: bool = YesNo, "yes", hidden, valkey = "dual-channel-replication-enabled";
    /// A full sync uses one connection.
    replica_full_sync_buffer_limit: u64 = Memory(0, LONG), "0";
    /// Scripts always replicate their effects.
    lua_replicate_commands: String = TEXT, "yes", hidden;

    /// Slots move key by key, with MIGRATE.
    cluster_slot_migration_handoff_max_lag_bytes: u64 = Memory(0, LONG), "1mb";
    /// Slots move key by key.
    cluster_slot_migration_write_pause_timeout: u64 = Integer(0, LONG), "10000";
    /// Slots move key by key.
    cluster_slot_migration_sync_buffer_drain_timeout: u64 = Integer(0, LONG), "60000", hidden;
    /// Slots move key by key.
    cluster_slot_migration_max_archived_tasks: u32 = Integer(1, INT), "32", hidden;

    /// There is no logo.
    always_show_logo: bool = YesNo, "no", immutable;
    /// The process keeps its command line as its title.
    set_proc_title: bool = YesNo, "yes", immutable;
    /// The process keeps its command line as its title.
    proc_title_template: String = TEXT, "{title} {listen-addr} {server-mode}";
    /// No warning stops start-up.
    ignore_warnings: String = TEXT, "";
    /// A crash report does not test memory.
    crash_memcheck_enabled: bool = YesNo, "yes";
    /// A panic always aborts.
    use_exit_on_panic: bool = YesNo, "no", hidden;
    /// There is no watchdog.
    watchdog_period: u32 = Integer(0, INT), "0", hidden;
    /// There are no modules.
    enable_module_command: &'static str = OneOf(&["no", "yes", "local"]), "no", immutable;
    /// Redis 7 removed the Gopher protocol.
    gopher_enabled: bool = YesNo, "no", hidden, only_default;

    // Valkey's own
    /// Zones are not reported to clients.
    availability_zone: String = TEXT, "", hidden;
    /// The server always identifies itself as Redis.
    extended_redis_compatibility: bool = YesNo, "no", hidden;
    /// A snapshot loads if all of its types are known.
    rdb_version_check: &'static str = OneOf(&["strict", "relaxed"]), "strict", hidden;
    /// There is no log of large requests.
    commandlog_request_larger_than: i64 = Integer(-1, LONG), "1048576", hidden;
    /// There is no log of large requests.
    commandlog_large_request_max_len: u64 = Integer(0, LONG), "128", hidden;
    /// There is no log of large replies.
    commandlog_reply_larger_than: i64 = Integer(-1, LONG), "1048576", hidden;
    /// There is no log of large replies.
    commandlog_large_reply_max_len: u64 = Integer(0, LONG), "128", hidden;
    /// Every shard's thread does its own I/O.
    events_per_io_thread: u32 = Integer(0, INT), "2", hidden;
    /// Every shard's thread does its own I/O.
    io_threads_always_active: bool = YesNo, "no", hidden;
    /// Large replies are never copied.
    min_io_threads_avoid_copy_reply: u32 = Integer(0, INT), "7", hidden;
    /// Large replies are never copied.
    min_string_size_avoid_copy_reply: u32 = Integer(0, INT), "16384", hidden;
    /// Large replies are never copied.
    min_string_size_avoid_copy_reply_threaded: u32 = Integer(0, INT), "65536", hidden;
    /// For Valkey's own tests.
    enable_debug_assert: bool = YesNo, "no", hidden;
    /// For Valkey's own tests.
    debug_context: String = TEXT, "", hidden;
    /// A forgotten node is ignored for a minute, as in Redis.
    cluster_blacklist_ttl: u64 = Integer(0, LONG), "60", hidden;
    /// A manual failover has five seconds, as in Redis.
    cluster_manual_failover_timeout: u32 = Integer(1, INT), "5000", hidden;
    /// Gossip covers a tenth of the nodes, as in Redis.
    cluster_message_gossip_perc: u32 = Integer(1, 100), "10", hidden;
    /// The node's state is always saved before it is acted on.
    cluster_config_save_behavior: &'static str = OneOf(&["sync", "best-effort"]), "sync", hidden;
    /// Slots move key by key.
    cluster_slot_migration_log_max_len: u64 = Integer(0, LONG), "1000", hidden;
    /// Slots move key by key.
    slot_migration_max_failover_repl_bytes: String = TEXT, "0", hidden;
    /// There is no RDMA.
    rdma_bind: Vec<String> = Addresses, "", hidden;
    /// There is no RDMA.
    rdma_rx_size: u32 = Integer(0, INT), "1048576", hidden;
    /// There is no RDMA.
    rdma_completion_vector: i32 = Integer(-1, 1024), "-1", hidden;
    /// There is no RDMA.
    rdma_port: u16 = PORT, "0", hidden, only_default;
    /// There is no Multipath TCP.
    mptcp: bool = YesNo, "no", hidden, only_default;
    /// There is no Multipath TCP.
    repl_mptcp: bool = YesNo, "no", hidden, only_default;
    /// A master always expires and evicts keys.
    import_mode: bool = YesNo, "no", hidden, only_default;
    /// Tables are always seeded at random.
    hash_seed: String = TEXT, "", hidden, only_default;
    /// The log has Redis's format.
    log_format: String = TEXT, "legacy", hidden, only_default;
    /// The log has Redis's format.
    log_timestamp_format: String = TEXT, "legacy", hidden, only_default;
    /// Reload certificates with CONFIG SET tls-cert-file.
    tls_auto_reload_interval: u32 = Integer(0, INT), "0", hidden, only_default;
    /// A cluster has one database.
    cluster_databases: u32 = Integer(1, INT), "1", hidden, only_default;
    /// Use cluster-announce-ip or cluster-announce-hostname.
    cluster_announce_client_ipv4: String = TEXT, "", hidden, only_default;
    /// Use cluster-announce-ip or cluster-announce-hostname.
    cluster_announce_client_ipv6: String = TEXT, "", hidden, only_default;
    /// Use cluster-announce-port.
    cluster_announce_client_port: u16 = PORT, "0", hidden, only_default;
    /// Use cluster-announce-tls-port.
    cluster_announce_client_tls_port: u16 = PORT, "0", hidden, only_default;
}

impl Default for Inert {
    fn default() -> Self {
        Inert::blank()
    }
}

impl Inert {
    fn within(config: &Config) -> &Inert {
        &config.inert
    }

    fn within_mut(config: &mut Config) -> &mut Inert {
        &mut config.inert
    }
}
