//! The common commands of each type at depth 64: on 100,000 small values (`s:…`), and on one value
//! of a million elements (`big`). Writes keep the size of their data steady.

use super::{MILLION, times};
use crate::scenario::{Fill, Group, Row, Suite, fill, group, row};

pub fn speed() -> Suite {
    let groups =
        vec![hash(), list(), set(), sorted_set(), stream(), hyperloglog(), geo(), bitmap()];
    Suite { groups, mean_target: Some(2.0), ..Suite::default() }
}

fn case(name: &str, template: &str) -> Row {
    row(name, 64, template).one_shard(1.2)
}

/// Ten elements in each small value; `#` in `element` stands for its number.
fn small(command: &str, element: &str) -> Fill {
    let elements: Vec<_> = (0..10).map(|index| element.replace('#', &index.to_string())).collect();
    fill(100_000, format!("{command} s:{{+100000}} {}", elements.join(" ")))
}

fn big(command: &str, element: &str) -> Fill {
    fill(MILLION / 20, format!("{command} big {}", times(20, element)))
}

fn hash() -> Group {
    let data = [small("HSET", "field:# 1{1000000}"), big("HSET", "field:{+1000000} 1{1000000}")];
    let rows = [
        case("hash: HGET, small", "HGET s:{100000} field:{10}"),
        case("hash: HSET, small", "HSET s:{100000} field:{10} 1{1000000}"),
        case("hash: HINCRBY, small", "HINCRBY s:{100000} field:{10} 1"),
        case("hash: HMGET of 3, small", "HMGET s:{100000} field:{10} field:{10} field:{10}"),
        case("hash: HGETALL, small", "HGETALL s:{100000}"),
        case("hash: HGET, 1M", "HGET big field:{1000000}"),
        case("hash: HSET, 1M", "HSET big field:{1000000} 1{1000000}"),
        case("hash: HDEL and HSET, 1M", "HDEL big field:{1000000} ; HSET big field:{=1000000} 1"),
    ];
    group(data, rows)
}

fn list() -> Group {
    let hundreds = fill(10_000, format!("RPUSH h:{{+10000}} {}", times(100, "item:{1000000}")));
    let data = [small("RPUSH", "item:{1000000}"), big("RPUSH", "item:{+1000000}"), hundreds];
    let rows = [
        case("list: LPUSH and RPOP, small", "LPUSH s:{100000} item:000000 ; RPOP s:{=100000}"),
        case("list: LINDEX, small", "LINDEX s:{100000} {10}"),
        case("list: LRANGE 100, small", "LRANGE h:{10000} 0 99"),
        case("list: LPUSH and RPOP, 1M", "LPUSH big item:{1000000} ; RPOP big"),
        case("list: LINDEX, 1M", "LINDEX big 4{100000}"),
        case("list: LRANGE 100, 1M", "LRANGE big 0 99"),
    ];
    group(data, rows)
}

fn set() -> Group {
    let data = [small("SADD", "m:{1000}00#"), big("SADD", "m:{+1000000}")];
    let rows = [
        case("set: SISMEMBER, small", "SISMEMBER s:{100000} m:{1000000}"),
        case("set: SADD and SREM, small", "SADD s:{100000} extra ; SREM s:{=100000} extra"),
        case("set: SMEMBERS, small", "SMEMBERS s:{100000}"),
        case("set: SINTER, small", "SINTER s:{100000} s:{100000}"),
        case("set: SISMEMBER, 1M", "SISMEMBER big m:{1000000}"),
        case("set: SREM and SADD, 1M", "SREM big m:{1000000} ; SADD big m:{=1000000}"),
        case("set: SRANDMEMBER, 1M", "SRANDMEMBER big"),
        case("set: SINTER, small with 1M", "SINTER s:{100000} big"),
    ];
    group(data, rows)
}

fn sorted_set() -> Group {
    let data = [small("ZADD", "1{1000} m:#"), big("ZADD", "1{1000000} m:{+1000000}")];
    let rows = [
        case("zset: ZSCORE, small", "ZSCORE s:{100000} m:{10}"),
        case("zset: ZADD, small", "ZADD s:{100000} 1{1000} m:{10}"),
        case("zset: ZINCRBY, small", "ZINCRBY s:{100000} 1{10} m:{10}"),
        case("zset: ZRANK, small", "ZRANK s:{100000} m:{10}"),
        case("zset: ZRANGE 10, small", "ZRANGE s:{100000} 0 9 WITHSCORES"),
        case("zset: ZSCORE, 1M", "ZSCORE big m:{1000000}"),
        case("zset: ZADD, 1M", "ZADD big 1{1000000} m:{1000000}"),
        case("zset: ZINCRBY, 1M", "ZINCRBY big 1{10} m:{1000000}"),
        case("zset: ZRANK, 1M", "ZRANK big m:{1000000}"),
        case("zset: ZRANGE 10, 1M", "ZRANGE big 4{10000}0 4{=10000}9 WITHSCORES"),
        case("zset: ZRANGE BYSCORE 10, 1M", "ZRANGE big 1{1000000} +inf BYSCORE LIMIT 0 10"),
    ];
    group(data, rows)
}

fn stream() -> Group {
    let data = [
        fill(MILLION / 2, "XADD s:{+50000} * field value:{1000000}"),
        fill(50_000, "XGROUP CREATE s:{+50000} workers 0"),
        fill(MILLION, "XADD big 1{+1000000}-0 field value:{1000000}"),
        fill(1, "XGROUP CREATE big workers 0"),
    ];
    let read = |key| format!("XREADGROUP GROUP workers me COUNT 1 STREAMS {key} >");
    let recreate = |key: &str| {
        let again = key.replace('+', "=");
        format!("XGROUP DESTROY {key} workers & XGROUP CREATE {again} workers 0")
    };
    let rows = [
        case("stream: XRANGE 10, small", "XRANGE s:{50000} - +"),
        case("stream: XREADGROUP, small", &read("s:{+50000}"))
            .using_up(MILLION / 2, fill(50_000, recreate("s:{+50000}"))),
        case("stream: XADD, small", "XADD s:{50000} MAXLEN 10 * field value:{1000000}"),
        case("stream: XRANGE 10, 1M", "XRANGE big 1{1000000} + COUNT 10"),
        case("stream: XREADGROUP, 1M", &read("big")).using_up(MILLION, fill(1, recreate("big"))),
        case("stream: XADD, 1M", "XADD big MAXLEN ~ 1000000 * field value:{1000000}"),
    ];
    group(data, rows)
}

fn hyperloglog() -> Group {
    let data = [small("PFADD", "m:#"), big("PFADD", "m:{+1000000}")];
    let rows = [
        case("hll: PFADD, small", "PFADD s:{100000} m:{20}"),
        case("hll: PFCOUNT, small", "PFCOUNT s:{100000}"),
        case("hll: PFADD, 1M", "PFADD big m:{1000000}"),
        case("hll: PFCOUNT, 1M", "PFCOUNT big"),
        case("hll: PFCOUNT of two, 1M", "PFCOUNT big s:{100000}").connections(4),
    ];
    group(data, rows)
}

fn geo() -> Group {
    // A million points in a square of one degree: about ten within 150 m of any of them.
    let point = "13.{1000000} 52.{1000000}";
    let data = [
        small("GEOADD", &format!("{point} m:#")),
        big("GEOADD", &format!("{point} m:{{+1000000}}")),
    ];
    let rows = [
        case(
            "geo: GEOSEARCH, small",
            &format!("GEOSEARCH s:{{100000}} FROMLONLAT {point} BYRADIUS 30 km ASC"),
        ),
        case("geo: GEODIST, small", "GEODIST s:{100000} m:{10} m:{10}"),
        case("geo: GEOSEARCH, 1M", &format!("GEOSEARCH big FROMLONLAT {point} BYRADIUS 150 m ASC")),
        case("geo: GEOADD, 1M", &format!("GEOADD big {point} m:{{1000000}}")),
    ];
    group(data, rows)
}

fn bitmap() -> Group {
    let data = [fill(100_000, "SET s:{+100000} {x32}"), fill(1, "SET big {x125000}")];
    let rows = [
        case("bitmap: SETBIT, small", "SETBIT s:{100000} 1{100} {2}"),
        case("bitmap: BITCOUNT, small", "BITCOUNT s:{100000}"),
        case("bitmap: GETBIT, 1M", "GETBIT big 4{100000}"),
        case("bitmap: SETBIT, 1M", "SETBIT big 4{100000} {2}"),
        case("bitmap: BITCOUNT, 1M", "BITCOUNT big"),
    ];
    group(data, rows)
}
