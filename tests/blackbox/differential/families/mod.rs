//! One file of templates per command family. `template.rs` explains the notation.

mod bitmap;
mod blocking;
mod expiry;
mod geo;
mod hash;
mod hyperloglog;
mod keys;
mod list;
mod persistence;
mod pubsub;
mod scripting;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod strings;
mod transactions;

use super::template::*;

pub const ALL: &[Family] = &[
    bitmap::FAMILY,
    blocking::FAMILY,
    expiry::FAMILY,
    geo::FAMILY,
    hash::FAMILY,
    hyperloglog::FAMILY,
    keys::FAMILY,
    list::FAMILY,
    persistence::FAMILY,
    pubsub::FAMILY,
    scripting::FAMILY,
    set::FAMILY,
    sort::FAMILY,
    sorted_set::FAMILY,
    stream::FAMILY,
    strings::FAMILY,
    transactions::FAMILY,
];
