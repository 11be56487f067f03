//! The decimal digits that Loitsch's Grisu2 gives for a double.
//!
//! They always read back as the same double, but about once in 2,000 they are not the shortest that
//! do. Redis prints these, so an exact shortest-digit library would give different replies.
//! The digits are found in one step rather than one at a time.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Every eighth power of ten, as a 64-bit significand and a binary exponent.
static POWERS: LazyLock<[(u64, i32); 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let text = format!("1e{}", FIRST_POWER + index as i32 * POWER_STEP);
        let power: X87DoubleExtended = text.parse().expect("a valid literal");
        (power.to_bits() as u64, power.ilogb() - 63)
    })
});

/// The numbers that round to one double, times `10^-power`, in units of `2^-fraction_bits`.
struct Interval {
    low: u64,
    value: u64,
    high: u64,
    fraction_bits: u32,
    power: i32,
}

impl Interval {
    fn around(value: f64) -> Self {
        let (field, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
        let significand = fraction | u64::from(field != 0) << 52;
        let shift = significand.leading_zeros();
        let exponent = field.max(1) - 1075 - shift as i32;
        let (normalized, half_gap) = (significand << shift, 1 << (shift - 1));
        let half_gap_below = if fraction == 0 { half_gap / 2 } else { half_gap };

        let index = power_index(exponent);
        let (factor, factor_exponent) = POWERS[index];
        let scale = |x: u64| ((u128::from(x) * u128::from(factor) + (1 << 63)) >> 64) as u64;
        Interval {
            // One unit inwards, to allow for the rounding of the products.
            low: scale(normalized - half_gap_below) + 1,
            value: scale(normalized),
            high: scale(normalized + half_gap) - 1,
            fraction_bits: -(exponent + factor_exponent + 64) as u32,
            power: -(FIRST_POWER + index as i32 * POWER_STEP),
        }
    }
}

/// Picks a power of ten that leaves 32 to 60 bits of fraction. Two may fit, and the last digit
/// can depend on which; Redis takes the first that it meets from this estimate.
fn power_index(exponent: i32) -> usize {
    let estimate = (f64::from(-87 - exponent) * std::f64::consts::LOG10_2) as i32;
    let mut index = ((estimate - FIRST_POWER) / POWER_STEP) as usize;
    loop {
        match -(exponent + POWERS[index].1 + 64) {
            61.. => index += 1,
            ..32 => index -= 1,
            _ => return index,
        }
    }
}

/// A positive finite `value` as an integer and the power of ten to multiply it by.
pub fn digits(value: f64) -> (u64, i32) {
    let interval = Interval::around(value);
    // Choose the place of the last digit so that the interval is 1 to 10 of its units wide.
    let (mut unit, mut width) = (1u64 << interval.fraction_bits, interval.high - interval.low);
    let (mut place, mut zoom) = (0, 1u64);
    while width <= unit {
        (width, zoom, place) = (width * 10, zoom * 10, place - 1);
    }
    while width / 10 >= unit && zoom == 1 {
        (unit, place) = (unit * 10, place + 1);
    }
    let high = u128::from(interval.high) * u128::from(zoom);
    let mut digits = match place {
        ..=0 => (high >> interval.fraction_bits) as u64,
        _ => interval.high / unit,
    };
    let mut below_high = (high as u64).wrapping_sub(digits.wrapping_mul(unit));

    // At most one multiple of ten lies inside, and if there is one it is the shortest.
    let tens_below_high = (digits % 10) * unit + below_high;
    if tens_below_high <= width {
        let (mut tens, mut place) = (digits / 10, place + 1);
        while tens.is_multiple_of(10) {
            (tens, place) = (tens / 10, place + 1);
        }
        if tens_below_high < width || place >= 0 {
            return (tens, interval.power + place);
        }
    }
    let target = (interval.high - interval.value) * zoom;
    while below_high + unit / 2 < target && below_high + unit <= width {
        (digits, below_high) = (digits - 1, below_high + unit);
    }
    (digits, interval.power + place)
}
