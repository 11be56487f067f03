//! Tests of every layout against the one that this server writes for the same value, of whole
//! files, and of mutated input.

use std::io::{BufReader, Read};

use fastrand::Rng;

use super::payload::{Sealed, dump};
use super::*;
use crate::config::Config;
use crate::formats::Result;
use crate::formats::disk::simulated::SimulatedDisk;
use crate::formats::disk::{Cursor, Disk, read_all};
use crate::fuzz;
use crate::types::Value;
use crate::types::bloom::{Bloom, LargeBloom};

const LIST: &[u8] = b"\x01\x02\x01a\xc0\x02";
const HASH: &[u8] = b"\x04\x01\x01a\xc0\x02";
const ZSET: &[u8] = b"\x05\x01\x01a\0\0\0\0\0\0\0\x40";
/// a=2, until 5 ms after the epoch.
const EXPIRING_HASH: &[u8] = b"\x18\x05\0\0\0\0\0\0\0\x01\x01\x01a\xc0\x02";
/// The strings of a ziplist and a listpack that hold `a` and 2.
const ZIPLIST: &[u8] = b"\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf3\xff";
const LISTPACK: &[u8] = b"\x0c\x0c\0\0\0\x02\0\x81a\x02\x02\x01\xff";
const LISTPACK_WITH_DEADLINE: &[u8] = b"\x0e\x0e\0\0\0\x03\0\x81a\x02\x02\x01\x05\x01\xff";
/// The node of a stream that holds 1-1 a=1, then its length and last ID.
const ONE_ENTRY: &[u8] = b"\x01\x10\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\x1c\x1c\0\0\0\x0a\0\
    \x01\x01\0\x01\x01\x01\x81a\x02\0\x01\x02\x01\0\x01\0\x01\x01\x01\x04\x01\xff\x01\x01\x01";
const ID: &[u8] = b"\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01";

/// Returns the version and body of each payload, with those that this server writes for it.
fn cases() -> Vec<(u16, Vec<u8>, u16, Vec<u8>)> {
    let case =
        |from, given: &[&[u8]], to, ours: &[&[u8]]| (from, given.concat(), to, ours.concat());
    let same = |version, body: &[&[u8]]| case(version, body, version, body);
    let (counters, time) = (b"\x01\x01\0\0\x01", &[0; 8]);
    let group = [b"\x01\x01g\x01\x01\x01\x01", ID, time, b"\x01"].concat();
    vec![
        same(9, &[b"\0\xc2\0\0\0\x80"]),
        case(6, &[b"\0\xc3\x05\x0a\0a\xe0\0\0"], 9, &[b"\0\x0aaaaaaaaaaa"]),
        case(6, &[b"\x0a", ZIPLIST], 9, &[LIST]),
        case(7, &[b"\x0e\x01", ZIPLIST], 9, &[LIST]),
        case(10, &[b"\x12\x01\x02", LISTPACK], 9, &[LIST]),
        case(10, &[b"\x12\x02\x01\x01a\x01\x012"], 9, &[LIST]),
        case(6, &[b"\x0b\x0c\x02\0\0\0\x02\0\0\0\x01\0\x03\0"], 9, &[b"\x02\x02\xc0\x01\xc0\x03"]),
        case(11, &[b"\x14", LISTPACK], 9, &[b"\x02\x02\x01a\xc0\x02"]),
        same(9, &[b"\x02\x03\xc0\x03\xc0\x01\x01a"]),
        case(6, &[b"\x03\x01\x01a\x012"], 9, &[ZSET]),
        case(6, &[b"\x0c", ZIPLIST], 9, &[ZSET]),
        case(10, &[b"\x11", LISTPACK], 9, &[ZSET]),
        case(3, &[b"\x09\x07\x01\x01a\x01\x002\xff"], 9, &[HASH]),
        case(6, &[b"\x0d", ZIPLIST], 9, &[HASH]),
        case(10, &[b"\x10", LISTPACK], 9, &[HASH]),
        same(12, &[EXPIRING_HASH]),
        case(12, &[b"\x16\x01\x05\x01a\x012"], 12, &[EXPIRING_HASH]),
        case(12, &[b"\x17", LISTPACK_WITH_DEADLINE], 12, &[EXPIRING_HASH]),
        case(12, &[b"\x19", time, LISTPACK_WITH_DEADLINE], 12, &[EXPIRING_HASH]),
        case(80, &[b"\x16\x01\x01a\x012\x05\0\0\0\0\0\0\0"], 12, &[EXPIRING_HASH]),
        case(80, &[b"\x16\x01\x01a\x012", &[0xff; 8]], 9, &[HASH]),
        case(
            14,
            &[b"\x1b", ONE_ENTRY, counters, b"\0\x40d\x40d\0\0\0"],
            9,
            &[b"\x0f", ONE_ENTRY, b"\0"],
        ),
        same(10, &[b"\x13", ONE_ENTRY, counters, &group, b"\x01\x01c", time, b"\x01", ID]),
        same(
            11,
            &[b"\x15", ONE_ENTRY, counters, &group, b"\x01\x01c", time, &[0xff; 8], b"\x01", ID],
        ),
        same(13, &[b"\x1a", ONE_ENTRY, counters, b"\0\x07\x08\x01\x01p\x01\x01i\x01\x01\x04\x05"]),
        same(14, &[b"\x1b", ONE_ENTRY, counters, &group, b"\0\x01", ID, b"\x07\x08\0\0\0"]),
    ]
}

fn limits() -> Limits {
    Limits::from(&Config::default())
}

fn unchecked_payload(version: u16, body: &[u8]) -> Vec<u8> {
    [body, &version.to_le_bytes(), &[0; 8]].concat()
}

fn decode(version: u16, body: &[u8]) -> Result<Value> {
    Sealed::open(&unchecked_payload(version, body), false).unwrap().value(limits())
}

fn values() -> Vec<Value> {
    let mut filter = LargeBloom::new(4, 0.01, Some(2)).unwrap();
    (0..20).for_each(|item| _ = filter.add(&[item]));
    let mut bloom = Value::empty(<Bloom as crate::types::Type>::KIND);
    bloom.write::<Bloom>().set_heap(filter);
    cases()
        .iter()
        .map(|(version, body, ..)| decode(*version, body).unwrap())
        .chain([bloom])
        .collect()
}

#[test]
fn every_layout_is_read_and_written_back_in_the_oldest_that_holds_it() {
    for (version, body, our_version, ours) in cases() {
        let value =
            decode(version, &body).unwrap_or_else(|e| panic!("{}: {e}", body.escape_ascii()));
        let dumped = dump(value.kind, value.value_ref(), false);
        let expected = [&ours[..], &our_version.to_le_bytes()].concat();
        assert_eq!(
            dumped[..dumped.len() - 8].escape_ascii().to_string(),
            expected.escape_ascii().to_string()
        );
        assert!(Sealed::open(&dumped, true).is_some());
        assert!((0..body.len()).all(|len| decode(version, &body[..len]).is_err()));
    }
}

#[test]
fn impossible_values_are_refused() {
    let bodies: [&[u8]; 9] = [
        b"\x12\x01\x01\0",
        b"\x17\x15\x15\0\0\0\x06\0\x81a\x02\x02\x01\x05\x01\x81b\x02\x02\x01\x04\x01\xff",
        b"\x02\x02\x01a\x01a",
        b"\x02\x02\xc0\x01\x011",
        b"\x04\x02\x01a\0\x01a\0",
        b"\x05\x01\x01a\0\0\0\0\0\0\xf8\x7f",
        b"\x01\0",
        b"\0\x81\xff\xff\xff\xff\xff\xff\xff\xf7",
        b"\x04\x81\x7f\xff\xff\xff\xff\xff\xff\xff\0\0",
    ];
    bodies.iter().for_each(|body| assert!(decode(9, body).is_err(), "{}", body.escape_ascii()));
}

fn meta(index: usize) -> KeyMeta {
    let usage = [None, Some(Usage::IdleSeconds(70_000)), Some(Usage::Frequency(9))][index % 3];
    KeyMeta { db: index % 4, expires_at_ms: index.is_multiple_of(2).then_some(1 << 41), usage }
}

fn file_of(values: &[Value]) -> Vec<u8> {
    let mut records = Records::new(true, ());
    for (index, value) in values.iter().enumerate() {
        records.detached_key(
            meta(index),
            index.to_string().as_bytes(),
            Detached::Value(value.clone()),
        );
    }
    let file = SimulatedDisk::new(0).create("f").unwrap();
    let mut writer = Writer::begin(Cursor::new(file.clone(), 0), true, false).unwrap();
    writer.append(&records.take()).unwrap();
    writer.finish().unwrap().set_version(&*file, records.out.version).unwrap();
    read_all(file).unwrap()
}

#[test]
fn a_file_reads_back_through_any_buffer_and_leaves_what_follows() {
    let values = values();
    assert!(file_of(&values[..3]).starts_with(b"REDIS0009"));
    let bytes = [&file_of(&values)[..], b"next"].concat();
    assert!(bytes.starts_with(b"REDIS0014"));
    for capacity in [1, 7, 64, 1 << 16] {
        let mut source = BufReader::with_capacity(capacity, &bytes[..]);
        let mut reader = Reader::new(&mut source, limits(), true).unwrap();
        let mut decoder = Decoder::new(reader.version(), limits());
        for (index, expected) in values.iter().enumerate() {
            let Some(Record::Key { meta: found, key, value }) = reader.next_record().unwrap()
            else {
                panic!()
            };
            assert_eq!((found, key), (meta(index), index.to_string().as_bytes()));
            let value = match value {
                Payload::Encoded { tag, mut bytes } => {
                    decoder.value(tag, &mut bytes).unwrap().unwrap()
                }
                Payload::Decoded(value) => value.unwrap(),
            };
            assert_eq!(
                dump(value.kind, value.value_ref(), false),
                dump(expected.kind, expected.value_ref(), false)
            );
        }
        assert!(reader.next_record().unwrap().is_none());
        assert!(source.bytes().map(|byte| byte.unwrap()).eq(*b"next"));
    }
}

fn first_error(bytes: &[u8]) -> Option<String> {
    let read = || -> Result<()> {
        let mut reader = Reader::new(bytes, limits(), true)?;
        while reader.next_record()?.is_some() {}
        Ok(())
    };
    read().err().map(|error| error.to_string())
}

#[test]
fn no_changed_or_missing_byte_of_a_file_goes_unnoticed() {
    let mut bytes = file_of(&values());
    for at in 0..bytes.len() {
        assert!(first_error(&bytes[..at]).is_some());
        bytes[at] ^= 4;
        assert!(first_error(&bytes).is_some(), "offset {at}");
        bytes[at] ^= 4;
    }
}

#[test]
fn a_type_that_we_lack_is_named_with_its_key() {
    let json = b"REDIS0009\x07\x03doc\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03";
    let expected = "key \"doc\": this server lacks the module type ReJSON-RL (encoding 3)";
    assert_eq!(first_error(json).unwrap(), expected);
    assert_eq!(
        first_error(b"REDIS0014\x1c\x02a\n").unwrap(),
        "key \"a\\n\": this server lacks the type array"
    );
}

fn mutate(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..6) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = bytes[at].wrapping_add_signed(rng.i8(-2..3)),
            2 => bytes[at] = [0, 0x7f, 0x80, 0x81, 0xc3, 0xf4, 0xff][rng.usize(..7)],
            3 => {
                drop(bytes.splice(
                    at..=at,
                    [0x81, rng.u8(..), 255, 255, 255, 255, 255, 255, rng.u8(254..)],
                ))
            }
            4 => drop(
                bytes.splice(at..at, sample[rng.usize(..sample.len())..].iter().copied().take(9)),
            ),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
    bytes
}

#[test]
fn mutated_input_never_panics() {
    let (rng, values) = (&mut Rng::with_seed(5), values());
    let theirs = cases().into_iter().map(|(version, body, ..)| unchecked_payload(version, &body));
    for sample in theirs.chain(values.iter().map(|value| dump(value.kind, value.value_ref(), true)))
    {
        (0..10 * sample.len()).for_each(|_| fuzz::restore(&mutate(rng, &sample)));
    }
    let file = file_of(&values);
    // Two batches in both segments, a sync, and then one byte overwritten.
    let journal =
        [[0, 1, 3, 9], [1, 1, 3, 9], [0, 2, 3, 9], [1, 2, 3, 0], [12, 1, 0, 0], [16, 70, 0, 1]];
    let journal = journal.concat();
    let commands = b"*1\r\n$5\r\nMULTI\r\n#TS:1\r\n*2\r\n$3\r\nDEL\r\n$1\r\na\r\nGET 'a b'\r\n";
    for _ in 0..100 {
        fuzz::rdb(&mutate(rng, &file));
        fuzz::resp(&mutate(rng, commands));
        fuzz::journal(&mutate(rng, &journal));
    }
}
