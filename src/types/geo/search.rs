//! Finds the members inside a circle or a box.
//!
//! It reads the grid square of the centre and up to eight around it. Their size and their order
//! are Redis's, since an unsorted reply and ANY show both.

use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::{
    Axis, EARTH_RADIUS_M, FINEST, LATITUDE, LONGITUDE, Point, RADIANS_PER_DEGREE, interleave,
    radians,
};
use crate::types::sorted_set::{Entry, SortedSetReader};

/// Half of the equator on the Mercator map.
const HALF_MAP_M: f64 = 20_037_726.37;

/// Steps east and north from the centre's square.
const VISITING_ORDER: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

#[derive(Clone, Copy)]
pub enum Shape {
    Circle { radius_m: f64 },
    Box { width_m: f64, height_m: f64 },
}

impl Shape {
    /// How far the shape reaches east and north of its centre.
    fn reach_m(self) -> (f64, f64) {
        match self {
            Shape::Circle { radius_m } => (radius_m, radius_m),
            Shape::Box { width_m, height_m } => (width_m / 2.0, height_m / 2.0),
        }
    }

    /// The distance of `point` from the centre, if it is inside.
    #[inline]
    fn distance_within_m(self, centre: Point, point: Point) -> Option<f64> {
        match self {
            Shape::Circle { radius_m } => Some(centre.distance_m(point)).filter(|&m| m <= radius_m),
            Shape::Box { width_m, height_m } => {
                let abreast = Point { latitude: point.latitude, ..centre };
                let inside = point.north_south_m(centre) <= height_m / 2.0
                    && point.distance_m(abreast) <= width_m / 2.0;
                inside.then(|| centre.distance_m(point))
            }
        }
    }
}

pub struct Match<'a> {
    pub entry: Entry<'a>,
    pub distance_m: f64,
}

/// Visits the members inside `shape` until `visit` breaks.
pub fn search<'a>(
    set: SortedSetReader<'a>,
    centre: Point,
    shape: Shape,
    mut visit: impl FnMut(Match<'a>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let (max_east, max_north) = spread_degrees(centre, shape);
    for scores in score_ranges(centre, shape) {
        let entries = set.range(set.count_below(scores.start)..set.len());
        for entry in entries.take_while(|entry| entry.score < scores.end) {
            let point = Point::from_score(entry.score);
            let east = (point.longitude - centre.longitude).abs();
            if (point.latitude - centre.latitude).abs() <= max_north
                && east.min(360.0 - east) <= max_east
                && let Some(distance_m) = shape.distance_within_m(centre, point)
            {
                visit(Match { entry, distance_m })?;
            }
        }
    }
    ControlFlow::Continue(())
}

/// No point inside differs from the centre by more than this longitude and latitude, which rules
/// out most candidates without trigonometry.
fn spread_degrees(centre: Point, shape: Shape) -> (f64, f64) {
    let padded = |angle: f64| angle.to_degrees() * 1.000_001 + 1e-9;
    let (east_m, north_m) = shape.reach_m();
    let north = padded(north_m / EARTH_RADIUS_M);
    let least_cosine = radians((centre.latitude.abs() + north).min(LATITUDE.0)).cos();
    // The angle stands in for its sine, which it never falls below.
    let sine = east_m / (2.0 * EARTH_RADIUS_M) / least_cosine;
    (padded(2.0 * sine.min(1.0).asin()), north)
}

/// The strip of a grid in which the centre lies, and the stretch of the axis to be covered.
struct Cover {
    axis: Axis,
    centre: f64,
    reach: f64,
}

impl Cover {
    /// The strip `step` away from the centre's. The map wraps around at its edges.
    fn strip(&self, step: i32, bits: u32) -> u32 {
        let strip = self.axis.strip(self.centre, bits);
        if step == 0 { strip } else { strip.wrapping_add_signed(step) % (1 << bits) }
    }

    fn outgrows_three_strips(&self, bits: u32) -> bool {
        self.axis.edge(self.strip(1, bits) + 1, bits) < self.centre + self.reach
            || self.axis.edge(self.strip(-1, bits), bits) > self.centre - self.reach
    }

    fn needs(&self, step: i32, bits: u32) -> bool {
        match step {
            0 => true,
            _ if bits < 2 => true,
            1 => self.axis.edge(self.strip(0, bits) + 1, bits) <= self.centre + self.reach,
            _ => self.axis.edge(self.strip(0, bits), bits) >= self.centre - self.reach,
        }
    }
}

fn score_ranges(centre: Point, shape: Shape) -> SmallVec<[Range<f64>; 9]> {
    let (east_m, north_m) = shape.reach_m();
    let north = north_m / EARTH_RADIUS_M / RADIANS_PER_DEGREE;
    let east = east_m / EARTH_RADIUS_M / radians(centre.latitude.abs() + north).cos();
    let columns =
        Cover { axis: LONGITUDE, centre: centre.longitude, reach: east / RADIANS_PER_DEGREE };
    let rows = Cover { axis: LATITUDE, centre: centre.latitude, reach: north };

    let mut bits = grid_bits(centre, shape);
    if bits > 1 && (columns.outgrows_three_strips(bits) || rows.outgrows_three_strips(bits)) {
        bits -= 1;
    }
    let mut ranges = SmallVec::new();
    for (east, north) in VISITING_ORDER {
        let square = interleave(columns.strip(east, bits), rows.strip(north, bits));
        let first_score = |square: u64| (square << (2 * (FINEST - bits))) as f64;
        let scores = first_score(square)..first_score(square + 1);
        // On the coarsest grids, opposite neighbours are the same square.
        if columns.needs(east, bits) && rows.needs(north, bits) && !ranges.contains(&scores) {
            ranges.push(scores);
        }
    }
    ranges
}

/// Bits per coordinate of a grid whose squares are about the size of the shape.
fn grid_bits(centre: Point, shape: Shape) -> u32 {
    let radius_m = match (shape, shape.reach_m()) {
        (Shape::Circle { radius_m }, _) => radius_m,
        (Shape::Box { .. }, (east_m, north_m)) => (east_m * east_m + north_m * north_m).sqrt(),
    };
    let doublings = (0..32).take_while(|&n| radius_m * f64::from(1u32 << n) < HALF_MAP_M).count();
    // Squares narrow towards the poles.
    let polar = [66.0, 80.0].iter().filter(|&&limit| centre.latitude.abs() > limit).count();
    (doublings.saturating_sub(1 + polar) as u32).clamp(1, FINEST)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::sorted_set::{Limits, SortedSet};

    #[test]
    fn a_search_finds_what_checking_every_member_finds() {
        let mut rng = fastrand::Rng::with_seed(4);
        let members: Vec<_> = (0..300).map(|id: u32| id.to_be_bytes()).collect();
        for round in 0..200 {
            let centre =
                Point { longitude: rng.f64() * 360.0 - 180.0, latitude: rng.f64() * 140.0 - 70.0 };
            let degrees = 4.0 / f64::from(1 << rng.u32(..14));
            let mut near = |middle: f64| middle + (rng.f64() * 2.0 - 1.0) * degrees;
            let entries = members.iter().map(|member| {
                let longitude = (near(centre.longitude) + 540.0) % 360.0 - 180.0;
                Entry {
                    member,
                    score: Point { longitude, latitude: near(centre.latitude) }.to_score(),
                }
            });
            let value = SortedSet::build(entries.collect(), Limits::default());
            let (set, size_m) = (value.read::<SortedSet>(), degrees * 60_000.0);
            let shape = match round % 2 {
                0 => Shape::Circle { radius_m: size_m },
                _ => Shape::Box { width_m: size_m, height_m: size_m * 2.0 },
            };
            let mut found = Vec::new();
            _ = search(set, centre, shape, |hit| {
                found.push(hit.entry);
                ControlFlow::Continue(())
            });
            found.sort_by(Entry::order);
            let inside = |entry: &Entry| {
                shape.distance_within_m(centre, Point::from_score(entry.score)).is_some()
            };
            assert!(!found.is_empty());
            assert_eq!(found, set.iter().filter(inside).collect::<Vec<_>>());
        }
    }
}
