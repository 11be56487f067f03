//! Bloom filter commands.

use crate::support::*;

#[test]
fn adds_and_describes() {
    run_on_all_configs(|server| {
        server.client().script(
            "BF.EXISTS f a => :0
             BF.CARD f => :0
             BF.INFO f => -ERR not found
             BF.INSERT f NOCREATE ITEMS a => -ERR not found
             EXISTS f => :0
             BF.ADD f a => :1
             BF.MADD f a b => [:0, :1]
             BF.MEXISTS f a b c => [:1, :1, :0]
             TYPE f => +MBbloom--
             BF.INFO f => [+Capacity, :100, +Size, :..., +Number of filters, :1, +Number of items inserted, :2, +Expansion rate, :2]
             BF.RESERVE f 0.1 10 => -ERR item exists
             BF.INSERT g CAPACITY 2 ERROR 0.00001 EXPANSION 3 ITEMS a b c => [:1, :1, :1]
             BF.INFO g CAPACITY => [:8]
             BF.RESERVE h 0.00001 1 NONSCALING => +OK
             BF.MADD h a b c => [:1, -ERR non scaling filter is full]
             BF.INFO h EXPANSION => [nil]
             BF.CARD h => :1",
        );
        server.resp3_client().script(
            "BF.MADD f a z => [#f, #t]
             BF.EXISTS f z => #t
             BF.INFO g FILTERS => {+Number of filters: :2}",
        );
    });
}

#[test]
fn refuses_bad_settings_and_other_types() {
    run_on_all_configs(|server| {
        server.client().script(
            "BF.RESERVE f x 10 => -ERR bad error rate
             BF.RESERVE f 1 10 => -ERR error rate must be in the range (0.000000, 1.000000)
             BF.RESERVE f 0.1 0 => -ERR capacity must be in the range [1, 1073741824]
             BF.RESERVE f 0.1 10 EXPANSION => -ERR no expansion
             BF.RESERVE f 0.1 10 EXPANSION 2 NONSCALING => -Nonscaling filters cannot expand
             BF.RESERVE f 1e-300 1073741824 => -ERR Insufficient memory to create filter
             BF.INSERT f CAPACITY -1 ITEMS a => -Bad capacity
             BF.INSERT f '' ITEMS a => -Unknown argument received
             BF.INSERT f NOCREATE ITEMS => -ERR wrong number of arguments for 'bf.insert' command
             EXISTS f => :0
             SET s v => +OK
             BF.ADD s a => -WRONGTYPE...
             BF.CARD s => -WRONGTYPE...
             BF.EXISTS s a => :0",
        );
    });
}
