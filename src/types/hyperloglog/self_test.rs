//! PFSELFTEST: checks the two forms against each other, and the estimate against the truth.

use fastrand::Rng;

use super::{EMPTY, REGISTER_COUNT, Registers, Sketch, add, dense, make_dense};

/// Says what went wrong, if anything did.
pub fn self_test(rng: &mut Rng, sparse_max_bytes: usize) -> Result<(), String> {
    (0..20).try_for_each(|_| registers_survive_packing(rng))?;
    estimates_are_close(rng.u64(..), sparse_max_bytes)
}

fn registers_survive_packing(rng: &mut Rng) -> Result<(), String> {
    let written = Registers(std::array::from_fn(|_| rng.u8(..64)));
    let (mut whole, mut singly) = (EMPTY.to_vec(), EMPTY.to_vec());
    written.write_dense(&mut whole);
    Registers::default().write_dense(&mut singly);
    for (index, &rank) in written.0.iter().enumerate() {
        dense::raise(&mut singly, index, rank);
    }
    let mut read = Registers::default();
    let survived = read.merge(Sketch(&whole)).is_ok() && read.0 == written.0 && whole == singly;
    if survived { Ok(()) } else { Err("registers changed when packed".into()) }
}

fn estimates_are_close(seed: u64, sparse_max_bytes: usize) -> Result<(), String> {
    let corrupt = |_| "a counter became corrupt".to_string();
    let (mut natural, mut dense) = (EMPTY.to_vec(), EMPTY.to_vec());
    make_dense(&mut dense).map_err(corrupt)?;
    let mut count = 0;
    for checkpoint in (0..=6).map(|exponent| 10u64.pow(exponent)) {
        while count < checkpoint {
            count += 1;
            for buffer in [&mut natural, &mut dense] {
                add(buffer, &(seed ^ count).to_le_bytes(), sparse_max_bytes).map_err(corrupt)?;
            }
        }
        let estimate = Sketch(&dense).count().map_err(corrupt)?;
        if Sketch(&natural).count() != Ok(estimate) {
            return Err(format!("the two forms disagree at {count} elements"));
        }
        // Six standard errors, and room for small counts to lose a few to collisions.
        let tolerance = 6.0 * 1.04 / (REGISTER_COUNT as f64).sqrt() * count as f64 + 2.0;
        if estimate.abs_diff(count) as f64 > tolerance {
            return Err(format!("{count} elements were counted as {estimate}"));
        }
    }
    Ok(())
}
