//! A workload for each data command. One that adds or removes is paired with its inverse.
//!
//! Besides the notation of `template.rs`:
//!
//! | Sign | Gives |
//! |---|---|
//! | `$K`, `$O`, `$T` | a random key; one that shares half of its elements; a scratch key |
//! | `$E`, `$I` | an element's number; an index near the middle |
//! | `$k`, `$o`, `$t`, `$e`, `$i` | the same again |
//! | `$N`, `$V` | the number of elements; a string |
//! | a leading `?` | replies may hold nil |

pub struct Family {
    pub name: &'static str,
    pub server_args: &'static [&'static str],
    pub data: &'static [&'static str],
    /// Their cost grows with the value. They run first.
    pub whole: &'static [&'static str],
    /// Size means nothing to them, so they run on small values only.
    pub small: &'static [&'static str],
    /// They touch a part of the value. They run last, and in this order.
    pub part: &'static [&'static str],
}

/// Data commands by their ACL category, which are there for something else.
pub const UNTIMED: &[&str] = &[
    // Tools and tests.
    "LOLWUT",
    "MEMORY|BIGKEYS",
    "MEMORY|HOTKEYS",
    "PFDEBUG",
    "PFSELFTEST",
    // Deployment of code.
    "FUNCTION|DELETE",
    "FUNCTION|FLUSH",
    "FUNCTION|LOAD",
    "FUNCTION|RESTORE",
    // Resharding.
    "CLUSTER|FLUSHSLOT",
    "TRIMSLOTS",
    // It waits for another server. Its own work is that of DUMP.
    "MIGRATE",
];

pub const FAMILIES: &[Family] = &[
    STRING,
    COUNTER,
    BITMAP,
    KEYS,
    FREQUENCY,
    FLUSH,
    HASH,
    FIELD_EXPIRY,
    LIST,
    SET,
    INTEGER_SET,
    SORTED_SET,
    NAMES,
    GEO,
    HYPERLOGLOG,
    BLOOM,
    STREAM,
];

const NONE: Family =
    Family { name: "", server_args: &[], data: &[], whole: &[], small: &[], part: &[] };

const STRING: Family = Family {
    name: "string",
    data: &["SET $K $V"],
    whole: &[
        "GET $K",
        "SET $K $V",
        "?SET $K $V NX",
        "SET $K $V XX GET",
        "SET $K $V IFEQ $V",
        "SETNX $K $V",
        "GETSET $K $V",
        "?GETDEL $K ; SET $k $V",
        "DELEX $K IFNE other ; SET $k $V",
        "DIGEST $K",
        "MGET $K $K $K $K",
        "MSET $K $V $K $V",
        "MSETNX $T $V ; DEL $t",
        "MSETEX 2 $K $V $K $V EX 9000",
        "SET $K $V EX 9000",
        "SETEX $K 9000 $V",
        "PSETEX $K 9000000 $V",
        "GETEX $K EX 9000",
        "DUMP $K",
        "COPY $K $T REPLACE",
        "APPEND $K {x8} ; APPEND $k {x8} ; SET $k $V",
    ],
    small: &["LCS $K $K", "LCS $K $K LEN", "LCS $K $K IDX"],
    part: &["STRLEN $K", "GETRANGE $K 4 19", "SUBSTR $K 4 19", "SETRANGE $K $I {x8}"],
    ..NONE
};

const COUNTER: Family = Family {
    name: "counter",
    data: &["SET $K 1000"],
    small: &[
        "INCR $K",
        "DECR $K",
        "INCRBY $K 7",
        "DECRBY $K 7",
        "INCREX $K BYINT 1 UBOUND 1000000 EX 9000",
        "INCRBYFLOAT $K 0.1",
        "INCREX $K BYFLOAT 0.25",
    ],
    ..NONE
};

const BITMAP: Family = Family {
    name: "bitmap",
    data: &["SET $K $V", "SET $O $V & BITOP XOR $o $o $o"],
    whole: &[
        "BITCOUNT $K",
        "BITCOUNT $K 3 -3 BIT",
        "BITPOS $O 1",
        "BITOP AND $T $K $K",
        "BITOP OR $T $K $K $K",
        "BITOP XOR $T $K $K",
        "BITOP NOT $T $K",
        "BITOP DIFF $T $K $K $K",
        "BITOP DIFF1 $T $K $K $K",
        "BITOP ANDOR $T $K $K $K",
        "BITOP ONE $T $K $K $K",
    ],
    part: &[
        "GETBIT $K $I",
        "SETBIT $K $I {2}",
        "BITFIELD $K INCRBY u8 $I 1 GET i16 8",
        "BITFIELD_RO $K GET u8 $I",
    ],
    ..NONE
};

const KEYS: Family = Family {
    name: "keys",
    data: &["SET $K $V"],
    small: &[
        "EXISTS $K",
        "TOUCH $K",
        "TYPE $K",
        "OBJECT ENCODING $K",
        "OBJECT IDLETIME $K",
        "OBJECT REFCOUNT $K",
        "MEMORY USAGE $K",
        "RANDOMKEY",
        "DBSIZE",
        "SCAN 0",
        "SCAN 0 MATCH k:1* COUNT 100",
        "DEL $K ; SET $k $V",
        "UNLINK $K ; SET $k $V",
        "RENAME $K $t ; RENAME $t $k",
        "RENAMENX $K $t ; RENAMENX $t $k",
        "MOVE $K 1 ; SELECT 1 ; MOVE $k 0 ; SELECT 0",
        "SWAPDB 1 2",
        "RESTORE $T 0 {%000568656c6c6f0900b3808eba31b243bb} REPLACE",
        "RESTORE-ASKING $T 0 {%040201610131016201320900582f3e73250ebb64} REPLACE",
        "EXPIRE $K 9000 ; PERSIST $k",
        "EXPIRE $K 9000",
        "PEXPIRE $K 9000000",
        "EXPIREAT $K 4000000000",
        "PEXPIREAT $K 4000000000000",
        "TTL $K",
        "PTTL $K",
        "EXPIRETIME $K",
        "PEXPIRETIME $K",
    ],
    ..NONE
};

const FREQUENCY: Family = Family {
    name: "keys",
    server_args: &["--maxmemory-policy", "allkeys-lfu"],
    data: &["SET $K 1"],
    small: &["OBJECT FREQ $K"],
    ..NONE
};

const FLUSH: Family = Family {
    name: "keys",
    data: &["MSET <k:# 1>"],
    whole: &["KEYS *7"],
    small: &["SET $K 1 ; FLUSHDB", "SET $K 1 ; FLUSHALL"],
    ..NONE
};

const HASH: Family = Family {
    name: "hash",
    data: &["HSET $K <field:# 1#>"],
    whole: &["HGETALL $K", "HKEYS $K", "HVALS $K", "DUMP $K", "COPY $K $T REPLACE"],
    part: &[
        "HGET $K field:$E",
        "HMGET $K field:$E field:$E field:$E",
        "HEXISTS $K field:$E",
        "HSTRLEN $K field:$E",
        "HLEN $K",
        "HSCAN $K 0",
        "HRANDFIELD $K",
        "HRANDFIELD $K 5 WITHVALUES",
        "MEMORY USAGE $K",
        "HSET $K field:$E 1{999}",
        "HMSET $K field:$E 1{999} field:$E 1{999}",
        "HSETNX $K field:$E 1",
        "HDEL $K field:$E ; HSET $k field:$e 1",
        "HGETDEL $K FIELDS 1 field:$E ; HSET $k field:$e 1",
        "HINCRBY $K field:$E 1",
        "HINCRBYFLOAT $K field:$E 0.1",
    ],
    ..NONE
};

const FIELD_EXPIRY: Family = Family {
    name: "hash with TTLs",
    data: &["HSET $K <field:# 1#> & HEXPIRE $k 9000 FIELDS $N <field:#>"],
    whole: &["HGETALL $K"],
    part: &[
        "HGET $K field:$E",
        "HLEN $K",
        "HTTL $K FIELDS 1 field:$E",
        "HPTTL $K FIELDS 1 field:$E",
        "HEXPIRETIME $K FIELDS 1 field:$E",
        "HPEXPIRETIME $K FIELDS 1 field:$E",
        "HEXPIRE $K 9000 FIELDS 1 field:$E",
        "HPEXPIRE $K 9000000 FIELDS 1 field:$E",
        "HEXPIREAT $K 4000000{999} FIELDS 1 field:$E",
        "HPEXPIREAT $K 4000000000{999} FIELDS 1 field:$E",
        "HPERSIST $K FIELDS 1 field:$E ; HEXPIRE $k 9000 FIELDS 1 field:$e",
        "HGETEX $K EX 9000 FIELDS 1 field:$E",
        "HSETEX $K EX 9000 FIELDS 1 field:$E 1",
    ],
    ..NONE
};

const LIST: Family = Family {
    name: "list",
    data: &["RPUSH $K <element:#>", "RPUSH $O <1{9999}>"],
    whole: &[
        "LRANGE $K 0 -1",
        "LPOS $K element:$E",
        "LINSERT $K BEFORE element:$E extra ; LREM $k 1 extra",
        "LREM $K 0 absent",
        "SORT $O",
        "SORT $O LIMIT 0 5",
        "SORT_RO $K ALPHA DESC",
        "?SORT $O BY w:* GET k:*",
        "SORT $O STORE $T",
        "DUMP $K",
        "COPY $K $T REPLACE",
    ],
    part: &[
        "LLEN $K",
        "LINDEX $K $I",
        "LRANGE $K 0 9",
        "LSET $K $I element:$E",
        "LPUSH $K element:$E ; RPOP $k",
        "RPUSH $K element:$E ; LPOP $k",
        "LPUSHX $K element:$E ; LPOP $k",
        "RPUSHX $K element:$E ; RPOP $k",
        "LPUSH $K element:$E ; LTRIM $k 0 -2",
        "RPUSH $K element:$E element:$E element:$E ; LMPOP 1 $k LEFT COUNT 3",
        "RPUSH $K element:$E ; BLPOP $k 0",
        "LPUSH $K element:$E ; BRPOP $k 0",
        "RPUSH $K element:$E ; BLMPOP 0 1 $k LEFT",
        "RPOPLPUSH $K $k",
        "BRPOPLPUSH $K $k 0",
        "LMOVE $K $o LEFT RIGHT ; LMOVE $o $k RIGHT LEFT",
        "BLMOVE $K $o LEFT RIGHT 0 ; BLMOVE $o $k RIGHT LEFT 0",
    ],
    ..NONE
};

const SET: Family = Family {
    name: "set",
    data: &["SADD $K <m:0#>", "SADD $O <m:{2}#>"],
    whole: &[
        "SMEMBERS $K",
        "SINTER $K $O",
        "SINTERCARD 2 $K $O",
        "SINTERSTORE $T $K $O",
        "SUNION $K $O",
        "SUNIONSTORE $T $K $O",
        "SDIFF $K $O",
        "SDIFFSTORE $T $K $O",
        "DUMP $K",
        "COPY $K $T REPLACE",
    ],
    part: &[
        "SCARD $K",
        "SISMEMBER $K m:{2}$E",
        "SMISMEMBER $K m:{2}$E m:{2}$E m:{2}$E",
        "SRANDMEMBER $K",
        "SRANDMEMBER $K 5",
        "SSCAN $K 0",
        "SADD $K m:0$E",
        "SREM $K m:0$E ; SADD $k m:0$e",
        "SMOVE $K $o m:0$E ; SMOVE $o $k m:0$e",
        "SADD $K m:{999999999} ; SPOP $k",
    ],
    ..NONE
};

const INTEGER_SET: Family = Family {
    name: "set of integers",
    data: &["SADD $K <10#>", "SADD $O <1{2}#>"],
    whole: &["SMEMBERS $K", "SINTER $K $O", "SUNION $K $O", "SDIFFSTORE $T $K $O"],
    part: &["SISMEMBER $K 1{2}$E", "SREM $K 10$E ; SADD $k 10$e"],
    ..NONE
};

const SORTED_SET: Family = Family {
    name: "zset",
    data: &["ZADD $K <1# m:0#>", "ZADD $O <1{999}.5 m:{2}#>"],
    whole: &[
        "ZRANGE $K 0 -1",
        "ZRANGE $O 0 -1 WITHSCORES",
        "ZRANGESTORE $T $K 0 -1",
        "ZINTER 2 $K $O",
        "ZINTERCARD 2 $K $O",
        "ZINTERSTORE $T 2 $K $O",
        "ZUNION 2 $K $O WITHSCORES",
        "ZUNIONSTORE $T 2 $K $O WEIGHTS 1 2",
        "ZDIFF 2 $K $O",
        "ZDIFFSTORE $T 2 $K $O",
        "DUMP $K",
        "COPY $K $T REPLACE",
    ],
    part: &[
        "ZCARD $K",
        "ZSCORE $K m:0$E",
        "ZMSCORE $K m:0$E m:0$E m:0$E",
        "ZRANK $K m:0$E",
        "ZREVRANK $K m:0$E WITHSCORE",
        "ZCOUNT $K 1$E +inf",
        "ZREVRANGE $K 0 9 WITHSCORES",
        "ZRANGEBYSCORE $K 1$E +inf LIMIT 0 10",
        "ZREVRANGEBYSCORE $K 1$E -inf LIMIT 0 10",
        "ZRANDMEMBER $K",
        "ZRANDMEMBER $K 5 WITHSCORES",
        "ZSCAN $K 0",
        "ZREM $K m:0$E ; ZADD $k 1$e m:0$e",
        "ZADD $K 0 extra ; ZPOPMIN $k",
        "ZADD $K 1000000 extra ; ZPOPMAX $k",
        "ZADD $K 0 extra ; BZPOPMIN $k 0",
        "ZADD $K 1000000 extra ; BZPOPMAX $k 0",
        "ZADD $K 0 extra ; ZMPOP 1 $k MIN",
        "ZADD $K 0 extra ; BZMPOP 0 1 $k MIN",
        "ZADD $K 0 extra ; ZREMRANGEBYRANK $k 0 0",
        "ZADD $K 0 extra ; ZREMRANGEBYSCORE $k -inf 0",
        "ZADD $K 1$E m:0$E",
        "ZINCRBY $K 1 m:0$E",
    ],
    ..NONE
};

const NAMES: Family = Family {
    name: "zset",
    data: &["ZADD $K <0 m:#>"],
    part: &[
        "ZLEXCOUNT $K [m:$E +",
        "ZRANGEBYLEX $K [m:$E + LIMIT 0 10",
        "ZREVRANGEBYLEX $K [m:$E - LIMIT 0 10",
        "ZREMRANGEBYLEX $K [m:$E [m:$e ; ZADD $k 0 m:$e",
    ],
    ..NONE
};

const GEO: Family = Family {
    name: "geo",
    data: &["GEOADD $K <13.{99999} 52.{99999} m:#>"],
    whole: &[
        "GEOSEARCH $K FROMLONLAT 13.{99999} 52.{99999} BYRADIUS 20 km ASC",
        "GEOSEARCH $K FROMMEMBER m:$E BYBOX 30 30 km COUNT 5 WITHCOORD WITHDIST",
        "GEOSEARCHSTORE $T $K FROMMEMBER m:$E BYRADIUS 20 km",
        "GEORADIUS $K 13.{99999} 52.{99999} 20 km WITHDIST",
        "GEORADIUS_RO $K 13.{99999} 52.{99999} 20 km",
        "GEORADIUSBYMEMBER $K m:$E 20 km",
        "GEORADIUSBYMEMBER_RO $K m:$E 20 km COUNT 3 ANY",
    ],
    part: &[
        "GEODIST $K m:$E m:$E",
        "GEOPOS $K m:$E",
        "GEOHASH $K m:$E",
        "GEOADD $K 13.{99999} 52.{99999} m:$E",
    ],
    ..NONE
};

const HYPERLOGLOG: Family = Family {
    name: "hll",
    data: &["PFADD $K <m:#>", "PFADD $O <o:#>"],
    whole: &["PFCOUNT $K $O", "PFMERGE $T $K $O"],
    part: &["PFADD $K m:$E", "PFCOUNT $K", "PFADD $T m:$E m:$E ; PFCOUNT $t ; DEL $t"],
    ..NONE
};

const BLOOM: Family = Family {
    name: "bloom",
    small: &[
        "BF.RESERVE $T 0.01 100 ; DEL $t",
        "BF.ADD $K m:$E",
        "BF.MADD $K m:$E m:$E m:$E",
        "BF.INSERT $K ITEMS m:$E",
        "BF.EXISTS $K m:$E",
        "BF.MEXISTS $K m:$E m:$E m:$E",
        "BF.CARD $K",
        "BF.ADD $K m:$E ; BF.INFO $k",
    ],
    ..NONE
};

/// Group `all` has every entry pending, `new` has read none, and `tail` is past them.
const STREAM: Family = Family {
    name: "stream",
    data: &[
        "XGROUP CREATE $K all 0 MKSTREAM <& XADD $k 1#-0 field value:#>",
        "XGROUP CREATE $K new 0 & XGROUP CREATE $k tail $",
        "XREADGROUP GROUP all me STREAMS $K {%3e}",
    ],
    whole: &["XRANGE $K - +", "XPENDING $K all - + $N", "DUMP $K", "COPY $K $T REPLACE"],
    part: &[
        "XLEN $K",
        "XRANGE $K 1$E + COUNT 5",
        "XREVRANGE $K 1$E - COUNT 5",
        "XREAD COUNT 5 STREAMS $K 0",
        "XREADGROUP GROUP all me COUNT 5 STREAMS $K 0",
        "XPENDING $K all",
        "?XINFO STREAM $K",
        "?XINFO GROUPS $K",
        "XINFO CONSUMERS $K all",
        "XCLAIM $K all me 0 1$E-0",
        "XAUTOCLAIM $K all me 0 1$E-0 COUNT 5",
        "XACK $K all 1$E-0 ; XCLAIM $k all me 0 1$e-0 FORCE JUSTID",
        "XNACK $K all FAIL IDS 1 1$E-0 ; XCLAIM $k all me 0 1$e-0 JUSTID",
        "XGROUP SETID $K new 0 ; XREADGROUP GROUP new me COUNT 1 STREAMS $k >",
        "XGROUP CREATE $K extra 0 ; XGROUP DESTROY $k extra",
        "XGROUP CREATECONSUMER $K all you ; XGROUP DELCONSUMER $k all you",
        "XCFGSET $K IDMP-DURATION 100",
        "XIDMPRECORD $K producer 1$E 1$e-0",
        "XSETID $K 1000000-0",
        "XADD $K 1{^1000000000}-0 field value ; XDEL $k 1{=1000000000}-0",
        "XADD $K 1{^1000000000}-0 field value ; XDELEX $k DELREF IDS 1 1{=1000000000}-0",
        "XADD $K 1{^1000000000}-0 field value ; XREADGROUP GROUP tail me STREAMS $k > ; \
         XACKDEL $k tail IDS 1 1{=1000000000}-0",
        "XADD $K * field value:$E ; XTRIM $k MAXLEN $N",
        "XADD $K MAXLEN $N * field value:$E",
    ],
    ..NONE
};
