//! List commands. The blocking ones are in `blocking.rs`.

use crate::support::*;

#[test]
fn ends_ranges_and_edits() {
    run_on_all_configs(|server| {
        server.client().script(
            "LPUSHX l a => :0
             RPUSH l b 007 -12 => :3
             LPUSH l a '' => :5
             LRANGE l -100 9223372036854775807 => ['', a, b, 007, -12]
             LRANGE l 3 1 => []
             LINDEX l -1 => -12
             LINDEX l -9223372036854775808 => nil
             LSET l 5 x => -ERR index out of range
             LSET missing 0 x => -ERR no such key
             LSET l 0 b => +OK
             LINSERT l AFTER -12 b => :6
             LINSERT l BEFORE 7 x => :-1
             LPOS l b RANK -1 COUNT 2 => [:5, :2]
             LPOS l b RANK 2 MAXLEN 2 => nil
             LPOS l b RANK 9223372036854775807 COUNT 9223372036854775807 => []
             LREM l -2 b => :2
             LTRIM l 1 -1 => +OK
             LPOP l 0 => []
             RPOP l 2 => [-12, 007]
             LPOP l 9223372036854775807 => [a]
             EXISTS l => :0
             LPOP l => nil
             LPOP l 1 => *nil
             LPOP l -1 => -ERR value is out of range, must be positive",
        );
    });
}

#[test]
fn moves_between_shards_keep_the_element() {
    run_on_all_configs(|server| {
        let [from, to, text] = server.keys();
        server.client().script(&format!(
            "RPUSH {from} a b => :2
             SET {text} v => +OK
             LMOVE {from} {text} LEFT LEFT => -WRONGTYPE...
             LMOVE {from} {from} LEFT RIGHT => a
             RPOPLPUSH {from} {to} => a
             EXPIRE {from} 1000 => :1
             RPOPLPUSH {from} {from} => b
             PERSIST {from} => :1
             LMOVE {from} {to} RIGHT RIGHT => b
             EXISTS {from} => :0
             LMOVE {from} {text} LEFT LEFT => nil
             LMPOP 3 {from} {text} {to} LEFT => -WRONGTYPE...
             LMPOP 3 {from} {to} {text} RIGHT COUNT 5 => [{to}, [b, a]]
             LMPOP 2 {from} {to} LEFT => *nil"
        ));
    });
}

#[test]
fn a_long_list_keeps_its_order_and_names_its_encoding() {
    run_on_all_configs(|server| {
        let mut client = server.client();
        let items: Vec<_> = (0..3000).map(|number| format!("item{number}")).collect();
        client.check([vec!["RPUSH".into(), "l".into()], items.clone()].concat(), ":3000");
        assert_eq!(client.call("LRANGE l 0 -1").texts(), items);
        client.script(
            "OBJECT ENCODING l => quicklist
             LINSERT l BEFORE item1500 new => :3001
             LRANGE l 1499 1501 => [item1499, new, item1500]
             LTRIM l 1500 1501 => +OK
             OBJECT ENCODING l => listpack
             LRANGE l 0 -1 => [new, item1500]",
        );
    });
}
