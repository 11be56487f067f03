//! SORT and SORT_RO.

use crate::support::*;

#[test]
fn elements_sort_as_numbers_or_text() {
    run_on_all_configs(|server| {
        server.client().script(
            "RPUSH l 10 9 1e0 -2 1 => :5
             SORT l => [-2, 1, 1e0, 9, 10]
             SORT_RO l ALPHA DESC LIMIT 1 2 => [1e0, 10]
             SORT l BY nosort DESC LIMIT -5 2 => [1, -2]
             SORT l LIMIT 9223372036854775807 9223372036854775807 => []
             ZADD z 1 c 2 b 3 a => :3
             SORT z BY nosort LIMIT 1 -1 => [b, a]
             SORT z => -ERR One or more scores can't be converted into double
             SORT_RO l STORE out => -ERR syntax error
             SET s 1 => +OK
             SORT s => -WRONGTYPE...",
        );
    });
}

#[test]
fn text_ends_at_a_zero_byte_unless_it_is_stored() {
    Server::rutile().start().client().script(
        r#"RPUSH l "a\x00z" "a\x00b" => :2
        SORT l ALPHA => ['a\x00z', 'a\x00b']
        SORT l ALPHA STORE d => :2
        LRANGE d 0 -1 => ['a\x00b', 'a\x00z']"#,
    );
}

#[test]
fn patterns_reach_every_shard() {
    run_on_all_configs(|server| {
        let [ids, out] = server.keys();
        server.client().script(&format!(
            "SADD {ids} d c b a => :4
             MSET w:a 3 w:b -1 w:c 2 => +OK
             HSET row:a name Ann => :1
             HSET row:c name '' => :1
             SORT {ids} BY w:* => [b, d, c, a]
             SORT {ids} BY row:*->name ALPHA LIMIT 2 2 GET # GET w:* GET row:* => [c, 2, nil, a, 3, nil]
             SORT {ids} BY nosort GET w:* STORE other STORE {out} => :4
             LRANGE {out} 0 -1 => [3, -1, 2, '']
             SORT none STORE {out} => :0
             EXISTS {out} other => :0"
        ));
    });
}

#[test]
fn patterns_need_the_right_to_read_every_key() {
    run_on_all_configs(|server| {
        server.client().script(
            "RPUSH l 2 1 => :2
             ACL SETUSER narrow on nopass ~l +sort => +OK
             AUTH narrow any => +OK
             SORT l BY nosort => [2, 1]
             SORT l BY w:* => -ERR BY option of SORT denied due to insufficient ACL permissions.
             SORT l GET w:* => -ERR GET option of SORT denied due to insufficient ACL permissions.",
        );
    });
}
