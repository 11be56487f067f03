//! Points on a sphere, kept as the scores of a sorted set.
//!
//! A score interleaves a point's column and row on a grid of 2^26 by 2^26, so every square of a
//! coarser grid is one range of scores. Replies show every digit, so the order of the
//! floating-point operations here is part of the format.

mod search;

pub use search::{Match, Shape, search};

const EARTH_RADIUS_M: f64 = 6_372_797.560_856;
const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

/// Bits per coordinate in a score.
const FINEST: u32 = 26;

/// A coordinate's range, from `-self.0` to `self.0` degrees.
#[derive(Clone, Copy)]
struct Axis(f64);

const LONGITUDE: Axis = Axis(180.0);
/// The limit of the Web Mercator projection.
const LATITUDE: Axis = Axis(85.051_128_78);

impl Axis {
    /// The strip, of `2^bits`, in which `degrees` lies.
    #[inline]
    fn strip(self, degrees: f64, bits: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << bits)) as u32
    }

    /// Where a strip begins.
    #[inline]
    fn edge(self, strip: u32, bits: u32) -> f64 {
        f64::from(strip) / f64::from(1 << bits) * (2.0 * self.0) - self.0
    }

    #[inline]
    fn middle(self, strip: u32) -> f64 {
        let edges = self.edge(strip, FINEST) + self.edge(strip.wrapping_add(1), FINEST);
        (edges / 2.0).clamp(-self.0, self.0)
    }
}

/// In degrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn is_on_map(self) -> bool {
        self.longitude.abs() <= LONGITUDE.0 && self.latitude.abs() <= LATITUDE.0
    }

    pub fn to_score(self) -> f64 {
        self.interleaved(LATITUDE) as f64
    }

    /// The middle of a score's square. Any score gives some point, as ZADD may have set it.
    #[inline]
    pub fn from_score(score: f64) -> Point {
        let bits = match score {
            ..0.0 => score as i64 as u64,
            ..18_446_744_073_709_551_616.0 => score as u64,
            _ => 0,
        };
        let (column, row) = (even_bits(bits >> 1), even_bits(bits));
        Point { longitude: LONGITUDE.middle(column), latitude: LATITUDE.middle(row) }
    }

    /// The standard geohash, whose latitudes reach the poles. Its last character is always `0`.
    pub fn geohash(self) -> [u8; 11] {
        let bits = self.interleaved(Axis(90.0));
        std::array::from_fn(|at| {
            let digit = if at < 10 { bits >> (47 - 5 * at) & 31 } else { 0 };
            b"0123456789bcdefghjkmnpqrstuvwxyz"[digit as usize]
        })
    }

    /// By the haversine formula.
    #[inline]
    pub fn distance_m(self, other: Point) -> f64 {
        let [(lon1, lat1), (lon2, lat2)] =
            [self, other].map(|at| (radians(at.longitude), radians(at.latitude)));
        let across = ((lon2 - lon1) / 2.0).sin();
        if across == 0.0 {
            return self.north_south_m(other);
        }
        let along = ((lat2 - lat1) / 2.0).sin();
        let haversine = along * along + lat1.cos() * lat2.cos() * across * across;
        2.0 * EARTH_RADIUS_M * haversine.sqrt().min(1.0).asin()
    }

    #[inline]
    fn north_south_m(self, other: Point) -> f64 {
        EARTH_RADIUS_M * (radians(other.latitude) - radians(self.latitude)).abs()
    }

    fn interleaved(self, latitude: Axis) -> u64 {
        interleave(LONGITUDE.strip(self.longitude, FINEST), latitude.strip(self.latitude, FINEST))
    }
}

#[inline]
fn radians(degrees: f64) -> f64 {
    degrees * RADIANS_PER_DEGREE
}

/// Runs of `width` ones and `width` zeros, from the lowest bit.
#[inline]
const fn stripes(width: u32) -> u64 {
    u64::MAX / ((1 << width) + 1)
}

fn interleave(column: u32, row: u32) -> u64 {
    let spread = |half: u32| {
        [16, 8, 4, 2, 1]
            .iter()
            .fold(half.into(), |bits: u64, &by| (bits | bits << by) & stripes(by))
    };
    spread(column) << 1 | spread(row)
}

#[inline]
fn even_bits(bits: u64) -> u32 {
    let close_up = |bits: u64, &by: &u32| (bits | bits >> by) & stripes(2 * by);
    [1, 2, 4, 8, 16].iter().fold(bits & stripes(1), close_up) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_points_and_distances_match_redis() {
        let palermo = Point { longitude: 13.361389, latitude: 38.115556 }.to_score();
        let catania = Point { longitude: 15.087269, latitude: 37.502669 }.to_score();
        assert_eq!([palermo, catania], [3479099956230698.0, 3479447370796909.0]);
        let [palermo, catania] = [palermo, catania].map(Point::from_score);
        assert_eq!(palermo, Point { longitude: 13.361389338970184, latitude: 38.1155563954963 });
        assert_eq!(&palermo.geohash(), b"sqc8b49rny0");
        assert_eq!(format!("{:.4}", palermo.distance_m(catania)), "166274.1516");
    }

    #[test]
    fn the_corner_of_the_map_and_foreign_scores_match_redis() {
        let corner = Point { longitude: 180.0, latitude: 85.05112878 };
        assert_eq!(corner.to_score(), 13510798882111488.0);
        assert_eq!([corner.to_score(), -5.0].map(Point::from_score), [corner; 2]);
        assert_eq!(&corner.geohash(), b"bp05b5048p0");
        assert_eq!(&Point::from_score(f64::INFINITY).geohash(), b"00bh0hbj200");
    }
}
