//! Every setting that has an effect.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Directive;
use super::events::{EventClasses, Letters};
use super::inert::Inert;
use super::keywords::*;
use super::structured::*;
use super::syntax::*;

const MB: i128 = 1 << 20;

settings! {
    /// The value of every setting.
    pub struct Config {
        /// The absolute path of the file that was loaded.
        pub file: Option<PathBuf>,
        /// The `user` lines, which the ACL checks.
        pub users: Vec<Directive>,
        /// The `rename-command` lines, which the command table checks.
        pub renamed_commands: Vec<Directive>,
        /// Whether `--sentinel` was given.
        pub sentinel_mode: bool,
        /// The `sentinel` lines, which Sentinel checks.
        pub sentinel_directives: Vec<Directive>,
        /// Grows whenever a `tls-*` setting is set, even to the same value, which asks for a reload.
        pub tls_changes: u64,
        pub(super) launch_dir: PathBuf,
        pub(super) given: BTreeSet<&'static str>,
        pub(super) inert: Inert,
    }

    // Cores
    /// Shards, each with a thread: 1 to 64. `auto` is one per core that affinity and cgroup quota allow.
    shards: usize = Shards, "auto", fixed, derived;
    /// `io_uring`, `epoll`, or `auto` for io_uring where the kernel allows it.
    io_driver: IoDriver = Keyword, "auto", fixed;
    /// CPUs that the server may run on, such as `0-7:2`. With a shard for each, the shards are pinned.
    server_cpulist: String = CPU_LIST, "", immutable, alias = "server_cpulist";
    /// Run busy shards under `SCHED_BATCH`, which helps when clients share their cores. Sandboxes such as Debian's Redis unit forbid the system call.
    sched_batch: bool = YesNo, "no", fixed;
    /// Databases. A cluster node has one.
    databases: usize = Integer(1, INT), "16", immutable;

    // Network
    /// Addresses to listen on. `*` and `::*` are all of IPv4 and IPv6; a `-` in front makes one optional.
    bind: Vec<String> = Addresses, "* -::*";
    /// TCP port; 0 for none.
    port: u16 = PORT, "6379";
    /// Length of the queue of connections waiting to be accepted.
    tcp_backlog: i32 = Integer(0, INT), "511", immutable;
    /// Seconds of silence before TCP probes a client; 0 for never.
    tcp_keepalive: u64 = Integer(0, INT), "300";
    /// Path of a Unix socket to listen on.
    unixsocket: String = TEXT, "", immutable;
    /// Its permissions, in octal; 0 leaves them to the umask.
    unixsocketperm: u32 = Mode, "0", immutable;
    /// Its group.
    unixsocketgroup: String = TEXT, "", immutable, hidden;
    /// `SO_MARK` of the listening sockets; 0 for none.
    socket_mark_id: u32 = Integer(0, u32::MAX.into()), "0", immutable;
    /// Local address of connections to other servers.
    bind_source_addr: String = TEXT, "";

    // Clients
    /// Most clients connected at once.
    maxclients: usize = Integer(1, u32::MAX.into()), "10000";
    /// Seconds after which an idle client is closed; 0 for never.
    timeout: u64 = Integer(0, INT), "0";
    /// Longest argument, and longest string value.
    proto_max_bulk_len: usize = Memory(MB, LONG), "512mb";
    /// Most input held for one client.
    client_query_buffer_limit: usize = Memory(MB, LONG), "1gb";
    /// Most unsent output for one client: class, hard limit, soft limit, seconds over the soft limit.
    client_output_buffer_limit: OutputLimits = Parts,
        "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60";
    /// Most memory for all clients' buffers, as a size or a percentage of `maxmemory`; 0 for no limit.
    maxmemory_clients: ClientsBudget = Parts, "0";
    /// Most keys remembered for client-side caching; 0 for no limit.
    tracking_table_max_keys: usize = Integer(0, LONG), "1000000";
    /// Classes of keyspace notification to publish.
    notify_keyspace_events: EventClasses = Letters, "";
    /// Milliseconds after which a running script has other clients answered with BUSY.
    busy_reply_threshold: u64 = Integer(0, LONG), "5000", alias = "lua-time-limit";
    /// Give scripts `getfenv`, `setfenv` and `newproxy`. Every script then needs every shard.
    lua_enable_deprecated_api: bool = YesNo, "no", immutable, hidden,
        valkey = "lua-enable-insecure-api";

    // Access
    /// While the default user has no password, serve local clients only.
    protected_mode: bool = YesNo, "yes";
    /// Password of the default user.
    requirepass: Vec<u8> = Bytes, "", secret;
    /// File of users, for start-up, ACL LOAD and ACL SAVE.
    aclfile: String = TEXT, "", immutable;
    /// Entries kept by ACL LOG.
    acllog_max_len: usize = Integer(0, LONG), "128";
    /// Channels of a new user: `allchannels` or `resetchannels`.
    acl_pubsub_default: PubsubDefault = Keyword, "resetchannels";
    /// Who may change `dir` and `dbfilename`: `no`, `yes` or `local`.
    enable_protected_configs: Guard = Keyword, "no", immutable;
    /// Who may run DEBUG: `no`, `yes` or `local`.
    enable_debug_command: Guard = Keyword, "no", immutable;

    // TLS
    /// TLS port; 0 for none.
    tls_port: u16 = PORT, "0";
    /// The server's certificate chain, in PEM. Setting it again reloads every TLS file.
    tls_cert_file: String = TEXT, "";
    /// Its private key, in PEM.
    tls_key_file: String = TEXT, "";
    /// The passphrase of that key, if it is encrypted.
    tls_key_file_pass: Vec<u8> = Bytes, "", secret;
    /// Certificate for connections to other servers, if not the server's own.
    tls_client_cert_file: String = TEXT, "";
    /// Its private key.
    tls_client_key_file: String = TEXT, "";
    /// The passphrase of that key, if it is encrypted.
    tls_client_key_file_pass: Vec<u8> = Bytes, "", secret;
    /// Parameters for DHE suites, in PEM. By default OpenSSL chooses them.
    tls_dh_params_file: String = TEXT, "";
    /// Authorities that sign clients' and peers' certificates, in PEM.
    tls_ca_cert_file: String = TEXT, "";
    /// A directory of such files. If `openssl rehash` has linked any, only those are trusted.
    tls_ca_cert_dir: String = TEXT, "";
    /// Whether clients must show a certificate: `yes`, `no` or `optional`.
    tls_auth_clients: TlsAuthClients = Keyword, "yes";
    /// `CN` logs a client in as the user that its certificate names.
    tls_auth_clients_user: TlsClientUser = Keyword, "off";
    /// Any of `TLSv1`, `TLSv1.1`, `TLSv1.2` and `TLSv1.3`. Empty means the last two.
    tls_protocols: String = TEXT, "";
    /// Suites for TLS 1.2 and older, as an OpenSSL cipher list.
    tls_ciphers: String = TEXT, "";
    /// TLS 1.3 suites, separated by colons.
    tls_ciphersuites: String = TEXT, "";
    /// Choose a suite by the server's order instead of the client's.
    tls_prefer_server_ciphers: bool = YesNo, "no";
    /// Let clients resume sessions.
    tls_session_caching: bool = YesNo, "yes";
    /// Sessions kept for that.
    tls_session_cache_size: i32 = Integer(0, INT), "20480";
    /// Seconds for which a session can be resumed.
    tls_session_cache_timeout: i32 = Integer(0, INT), "300";
    /// Connect to the master with TLS.
    tls_replication: bool = YesNo, "no";
    /// Use TLS on the cluster bus.
    tls_cluster: bool = YesNo, "no";

    // Process
    /// Run in the background.
    daemonize: bool = YesNo, "no", immutable;
    /// Report readiness to a supervisor: `systemd`, `upstart`, `auto` or `no`.
    supervised: Supervised = Keyword, "no", immutable;
    /// File that holds the process ID while the server runs.
    pidfile: String = TEXT, "", immutable;
    /// `debug`, `verbose`, `notice`, `warning` or `nothing`.
    loglevel: LogLevel = Keyword, "notice";
    /// Log file; empty for standard output. It may be rotated without a signal.
    logfile: String = TEXT, "", immutable;
    /// Keep key names and command arguments out of the log.
    hide_user_data_from_log: bool = YesNo, "no";
    /// Log to syslog too.
    syslog_enabled: bool = YesNo, "no", immutable;
    /// Name in syslog.
    syslog_ident: String = TEXT, "redis", immutable;
    /// `user`, or `local0` to `local7`.
    syslog_facility: SyslogFacility = Keyword, "local0", immutable;
    /// Log a backtrace when the server panics.
    crash_log_enabled: bool = YesNo, "yes";
    /// Locale by which `SORT ALPHA` and Lua compare strings. Empty takes it from the environment.
    locale_collate: String = TEXT, "";
    /// Set the kernel's OOM score: `no`, `relative` (or `yes`) or `absolute`.
    oom_score_adj: OomScoreAdj = Keyword, "no";
    /// The scores of a master and of a replica. The third, for a forked child, is unused.
    oom_score_adj_values: [i32; 3] = OomScores, "0 200 800";
    /// Seconds that a shutdown waits for lagging replicas.
    shutdown_timeout: u64 = Integer(0, INT), "10";
    /// SHUTDOWN's options on SIGINT.
    shutdown_on_sigint: ShutdownFlags = Parts, "default";
    /// SHUTDOWN's options on SIGTERM.
    shutdown_on_sigterm: ShutdownFlags = Parts, "default";

    // Monitoring
    /// Port of the Prometheus endpoint; 0 for none.
    metrics_port: u16 = PORT, "0", fixed;
    /// Its address.
    metrics_bind: String = TEXT, "127.0.0.1", fixed;
    /// Microseconds from which a command enters the slow log; -1 for never.
    slowlog_log_slower_than: i64 = Integer(-1, LONG), "10000",
        valkey = "commandlog-execution-slower-than";
    /// Entries kept in the slow log.
    slowlog_max_len: usize = Integer(0, LONG), "128", valkey = "commandlog-slow-execution-max-len";
    /// Arguments kept in each.
    slowlog_entry_max_argc: usize = Integer(2, INT), "32";
    /// Bytes kept of each argument.
    slowlog_entry_max_string_len: usize = Integer(1, LONG), "128";
    /// Milliseconds from which LATENCY records an event; 0 for never.
    latency_monitor_threshold: u64 = Integer(0, LONG), "0";
    /// Keep a latency histogram for each command.
    latency_tracking: bool = YesNo, "yes";
    /// Percentiles shown by `INFO latencystats`.
    latency_tracking_info_percentiles: Vec<f64> = Percentiles, "50 99 99.9";

    // Memory
    /// Memory limit of the whole server; 0 for none.
    maxmemory: usize = Memory(0, u64::MAX.into()), "0";
    /// What is evicted at the limit: one of Redis's policies, or `allkeys-lhd`.
    maxmemory_policy: MaxmemoryPolicy = Keyword, "noeviction";
    /// Keys compared for each eviction.
    maxmemory_samples: usize = Integer(1, 64), "5";
    /// Whether replicas are sent UNLINK, not DEL, for an evicted key.
    lazyfree_lazy_eviction: bool = YesNo, "no";
    /// Whether replicas are sent UNLINK, not DEL, for an expired key.
    lazyfree_lazy_expire: bool = YesNo, "no";
    /// Whether replicas are sent UNLINK, not DEL, for a key that SPOP or RESTORE removes.
    lazyfree_lazy_server_del: bool = YesNo, "no";
    /// Whether FLUSHDB and FLUSHALL answer before the memory is free, unless told SYNC.
    lazyfree_lazy_user_flush: bool = YesNo, "no";
    /// How long eviction may run at a time, from 0 to 100.
    maxmemory_eviction_tenacity: u32 = Integer(0, 100), "10";
    /// How slowly the LFU counter grows.
    lfu_log_factor: u32 = Integer(0, INT), "10";
    /// Idle minutes that take one off the LFU counter; 0 for never.
    lfu_decay_time: u32 = Integer(0, INT), "1";

    // Encodings
    /// Most fields in a packed hash.
    hash_max_listpack_entries: usize = Integer(0, LONG), "512", alias = "hash-max-ziplist-entries";
    /// Longest field or value in a packed hash.
    hash_max_listpack_value: usize = Memory(0, LONG), "64", alias = "hash-max-ziplist-value";
    /// Most elements in a packed list; -1 to -5 stand for 4 to 64 KB.
    list_max_listpack_size: i32 = Integer(-INT - 1, INT), "-2", alias = "list-max-ziplist-size";
    /// Most members in a packed set of integers.
    set_max_intset_entries: usize = Integer(0, LONG), "512";
    /// Most members in any other packed set.
    set_max_listpack_entries: usize = Integer(0, LONG), "128";
    /// Longest member of a packed set.
    set_max_listpack_value: usize = Integer(0, LONG), "64";
    /// Most members in a packed sorted set.
    zset_max_listpack_entries: usize = Integer(0, LONG), "128", alias = "zset-max-ziplist-entries";
    /// Longest member of a packed sorted set.
    zset_max_listpack_value: usize = Memory(0, LONG), "64", alias = "zset-max-ziplist-value";
    /// Largest sparse HyperLogLog.
    hll_sparse_max_bytes: usize = Memory(0, LONG), "3000";
    /// Largest node of a stream; 0 for no limit.
    stream_node_max_bytes: usize = Memory(0, LONG), "4096";
    /// Most entries in a node of a stream; 0 for no limit.
    stream_node_max_entries: usize = Integer(0, LONG), "100";
    /// Seconds for which a stream remembers an idempotent ID.
    stream_idmp_duration: u64 = Integer(1, 86400), "100";
    /// Idempotent IDs remembered for each producer.
    stream_idmp_maxsize: usize = Integer(1, 10000), "100";

    // Persistence
    /// Working directory, where every relative path starts.
    dir: PathBuf = Directory, ".", protected, not_while_loading, derived;
    /// Name of the snapshot.
    dbfilename: String = DB_FILE, "dump.rdb", protected;
    /// Pairs of seconds and changes after which a snapshot is saved; empty for never.
    save: Vec<SaveRule> = Parts, "3600 1 300 100 60 10000", adds_up;
    /// Refuse writes while snapshots fail.
    stop_writes_on_bgsave_error: bool = YesNo, "yes";
    /// Compress strings in snapshots.
    rdbcompression: bool = YesNo, "yes";
    /// Write and verify a snapshot's checksum.
    rdbchecksum: bool = YesNo, "yes", immutable;
    /// Keep the journal. Unless it is given, it is on, or off when `save` is empty.
    appendonly: bool = YesNo, "yes", derived;
    /// Stem of the journal's file names.
    appendfilename: String = JOURNAL_FILE, "appendonly.aof", immutable;
    /// Directory of the journal, inside `dir`.
    appenddirname: String = JOURNAL_DIR, "appendonlydir", immutable;
    /// When the journal is synced: `always`, `everysec` or `no`.
    appendfsync: AppendFsync = Keyword, "everysec";
    /// Leave the journal unsynced while a snapshot is written.
    no_appendfsync_on_rewrite: bool = YesNo, "no";
    /// Growth, in percent, at which the journal is rewritten; 0 for never.
    auto_aof_rewrite_percentage: u64 = Integer(0, INT), "100";
    /// Size under which it is not.
    auto_aof_rewrite_min_size: u64 = Memory(0, LONG), "64mb";
    /// Cut a torn tail off the journal instead of refusing to start.
    aof_load_truncated: bool = YesNo, "yes";
    /// Most damaged bytes that are cut off the end of a Redis AOF.
    aof_load_corrupt_tail_max_size: u64 = Integer(0, LONG), "0";
    /// For tests: microseconds of delay per key saved; if negative, one microsecond per so many keys.
    rdb_key_save_delay: i32 = Integer(-INT - 1, INT), "0", hidden;
    /// For tests: the same per key loaded.
    key_load_delay: i32 = Integer(-INT - 1, INT), "0", hidden;

    // Replication
    /// Host and port of the master. REPLICAOF changes it.
    replicaof: Option<(String, u16)> = Master, "", immutable, alias = "slaveof";
    /// User to log in to the master as.
    masteruser: String = TEXT, "", secret, valkey = "primaryuser";
    /// Its password.
    masterauth: Vec<u8> = Bytes, "", secret, valkey = "primaryauth";
    /// Refuse clients' writes on a replica.
    replica_read_only: bool = YesNo, "yes", alias = "slave-read-only";
    /// Serve reads while the link to the master is down.
    replica_serve_stale_data: bool = YesNo, "yes", alias = "slave-serve-stale-data";
    /// Leave eviction to the master.
    replica_ignore_maxmemory: bool = YesNo, "yes", alias = "slave-ignore-maxmemory";
    /// Go on applying the master's writes when the disk fails.
    replica_ignore_disk_write_errors: bool = YesNo, "no";
    /// Sentinel promotes the lowest first, and never 0.
    replica_priority: u32 = Integer(0, INT), "100", alias = "slave-priority";
    /// Let Sentinel list this replica to clients.
    replica_announced: bool = YesNo, "yes";
    /// Address reported to the master.
    replica_announce_ip: String = TEXT, "", alias = "slave-announce-ip";
    /// Port reported to the master.
    replica_announce_port: u16 = PORT, "0", alias = "slave-announce-port";
    /// Size of the backlog for partial resynchronisation.
    repl_backlog_size: usize = AtLeast(16 << 10), "1mb";
    /// Seconds without replicas after which it is freed; 0 for never.
    repl_backlog_ttl: u64 = Integer(0, LONG), "3600";
    /// Seconds of silence after which a replication link is dropped.
    repl_timeout: u64 = Integer(1, INT), "60";
    /// Seconds between pings to replicas.
    repl_ping_replica_period: u64 = Integer(1, INT), "10", alias = "repl-ping-slave-period";
    /// Let TCP gather small writes to replicas.
    repl_disable_tcp_nodelay: bool = YesNo, "no";
    /// Send a full sync straight to the socket.
    repl_diskless_sync: bool = YesNo, "yes";
    /// Seconds to wait for more replicas before doing so.
    repl_diskless_sync_delay: u64 = Integer(0, INT), "5";
    /// Replicas that end that wait; 0 for no such number.
    repl_diskless_sync_max_replicas: usize = Integer(0, INT), "0";
    /// How a replica loads a full sync: `disabled`, `on-empty-db`, `swapdb` or `flushdb`.
    repl_diskless_load: DisklessLoad = Keyword, "disabled", not_while_loading;
    /// Refuse writes with fewer healthy replicas than this.
    min_replicas_to_write: usize = Integer(0, INT), "0", alias = "min-slaves-to-write";
    /// Most seconds of lag in a healthy replica.
    min_replicas_max_lag: u64 = Integer(0, INT), "10", alias = "min-slaves-max-lag";
    /// When a replicated or replayed command fails: `ignore`, `panic` or `panic-on-replicas`. Unless it is given, a replica stops following its master until a full sync succeeds.
    propagation_error_behavior: PropagationErrors = Keyword, "ignore", derived;

    // Cluster
    /// Be a cluster node.
    cluster_enabled: bool = YesNo, "no", immutable;
    /// File of the node's view of the cluster.
    cluster_config_file: String = TEXT, "nodes.conf", immutable;
    /// Port of the bus; 0 for the clients' port plus 10000.
    cluster_port: u16 = PORT, "0", immutable;
    /// Milliseconds of silence after which a node is suspected.
    cluster_node_timeout: u64 = Integer(0, LONG), "15000";
    /// Milliseconds between pings to a node; 0 for half the timeout.
    cluster_ping_interval: u64 = Integer(0, LONG), "0", hidden;
    /// Node timeouts without its master after which a replica no longer stands for election.
    cluster_replica_validity_factor: u64 = Integer(0, INT), "10",
        alias = "cluster-slave-validity-factor";
    /// Never take over from a failed master unasked.
    cluster_replica_no_failover: bool = YesNo, "no", alias = "cluster-slave-no-failover";
    /// Replicas that a master keeps when one moves to a master that has none.
    cluster_migration_barrier: usize = Integer(0, INT), "1";
    /// Allow such moves.
    cluster_allow_replica_migration: bool = YesNo, "yes";
    /// Stop serving when any slot has no owner.
    cluster_require_full_coverage: bool = YesNo, "yes";
    /// Serve reads while the cluster is down.
    cluster_allow_reads_when_down: bool = YesNo, "no";
    /// Serve shard channels while the cluster is down.
    cluster_allow_pubsubshard_when_down: bool = YesNo, "yes";
    /// Most unsent bytes on a bus link; 0 for no limit.
    cluster_link_sendbuf_limit: usize = Memory(0, u64::MAX.into()), "0";
    /// Address announced to other nodes.
    cluster_announce_ip: String = HOST_OR_IP, "";
    /// Clients' port announced to them.
    cluster_announce_port: u16 = PORT, "0";
    /// TLS port announced to them.
    cluster_announce_tls_port: u16 = PORT, "0";
    /// Bus port announced to them.
    cluster_announce_bus_port: u16 = PORT, "0";
    /// Host name announced to them.
    cluster_announce_hostname: String = HOST_NAME, "";
    /// Name of this node in their logs.
    cluster_announce_human_nodename: String = NODE_NAME, "";
    /// What CLUSTER SLOT-STATS gives besides counts of keys: `yes`, or any of `cpu`, `net` and `mem`.
    cluster_slot_stats_enabled: Vec<&'static str> = SomeOf(&["no", "yes", "cpu", "net", "mem"]), "no";
    /// Percentage of commands that count in `cluster_incompatible_ops` if a cluster would refuse them.
    cluster_compatibility_sample_ratio: u32 = Integer(0, 100), "0";
    /// What redirections name: `ip`, `hostname` or `unknown-endpoint`.
    cluster_preferred_endpoint_type: EndpointType = Keyword, "ip";
}

impl Config {
    fn within(config: &Config) -> &Config {
        config
    }

    fn within_mut(config: &mut Config) -> &mut Config {
        config
    }

    /// Whether a file, a flag or CONFIG SET gave this setting, by its main name, a value.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains(name)
    }

    /// The CPUs of `server-cpulist`; none when it is not set.
    pub fn server_cpus(&self) -> Vec<usize> {
        cpus(&self.server_cpulist).unwrap_or_default()
    }
}
