//! GEO commands. The digits are Redis's.

use crate::support::*;

const PLACES: &str =
    "13.361389 38.115556 Palermo 15.087269 37.502669 Catania 12.758489 38.788135 edge";

#[test]
fn points_and_distances_have_the_same_digits() {
    run_on_all_configs(|server| {
        server.client().script(&format!(
            "GEOADD g {PLACES} => :3
             ZSCORE g Palermo => 3479099956230698
             GEOPOS g Palermo none => [[13.361389338970184, 38.1155563954963], *nil]
             GEOHASH g Catania none => [sqdtr74hyu0, nil]
             GEODIST g Palermo Catania km => 166.2742
             GEODIST g Palermo Palermo => 0.0000
             GEODIST g Palermo none => nil
             GEOADD g XX CH 1 1 edge 2 2 new => :1
             GEOADD g 0 86 pole => -ERR invalid longitude,latitude pair 0.000000,86.000000"
        ));
    });
}

#[test]
fn searches_filter_order_and_store() {
    run_on_all_configs(|server| {
        let [g, out] = server.keys();
        server.client().script(&format!(
            "GEOADD {g} {PLACES} => :3
             GEORADIUS {g} 15 37 200 km => [Palermo, Catania]
             GEOSEARCH {g} FROMLONLAT 15 37 BYBOX 400 400 km DESC => [edge, Palermo, Catania]
             GEOSEARCH {g} FROMLONLAT 15 37 BYRADIUS inf m COUNT 1 WITHHASH WITHDIST => [[Catania, 56441.2579, :3479447370796909]]
             GEORADIUSBYMEMBER_RO {g} Catania 0 m => [Catania]
             GEOSEARCH {g} FROMMEMBER none BYRADIUS 1 m => -ERR could not decode requested zset member
             GEOSEARCH {g} FROMMEMBER edge BYRADIUS 1 m ANY => -ERR the ANY argument requires COUNT argument
             GEOSEARCHSTORE {out} {g} FROMLONLAT 15 37 BYRADIUS 100 km STOREDIST => :1
             ZRANGE {out} 0 -1 WITHSCORES => [Catania, 56.4412578701582]
             GEORADIUS {g} 0 0 1 km STORE other STORE {out} => :0
             EXISTS {out} => :0"
        ));
    });
}
