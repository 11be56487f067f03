use super::*;

pub const FAMILY: Family = Family {
    name: "geo",
    commands: &[
        exact("GEOADD <key> [NX|XX] [CH] {<point> <member>}").weight(30),
        exact("GEOADD <key> {<near> p<0..400>}*200").weight(4),
        exact("(GEOPOS|GEOHASH) <key> {<member>}"),
        exact("GEODIST <key> <member> <member> [<unit>]"),
        exact("GEOSEARCH <key> <centre> <shape> [<order>] <details>").weight(40),
        exact(
            "GEOSEARCHSTORE found <key> <centre> <shape> [<order>] [STOREDIST] ; ZRANGE found 0 -1 WITHSCORES",
        ),
        exact("(GEORADIUS|GEORADIUS_RO) <key> <point> <length> <unit> [<order>] <details>"),
        exact(
            "(GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO) <key> <member> <length> <unit> [<order>] <details>",
        ),
        exact("GEORADIUS <key> <point> <length> <unit> [<order>] (STORE <key>|STOREDIST found)"),
        exact(
            "GEORADIUSBYMEMBER <key> <member> <length> <unit> {STORE <key>|STOREDIST found}*2 [WITHDIST]",
        ),
    ],
    classes: &[
        ("member", "a|b|c|d|e|p<0..400>"),
        ("near", "1<2..4>.<0..99999> <37..38>.<0..99999>"),
        (
            "point",
            "<near>|<near>|<-180..179>.<0..999> <-85..84>.<0..999>|[-]179.<0..999> [-]8<0..4>.<0..999>",
        ),
        ("unit", "m|km|km|KM|ft|mi"),
        ("length", "<0..300>|<0..300>.<0..99>|<0..30000>|<0..9000000>"),
        ("centre", "FROMMEMBER <member>|FROMLONLAT <point>"),
        ("shape", "BYRADIUS <length> <unit>|BYBOX <length> <length> <unit>"),
        ("order", "ASC|DESC|COUNT <count> [ANY] [ASC|DESC]"),
        ("details", "[WITHDIST] [WITHCOORD] [WITHHASH]"),
    ],
    ..Family::EMPTY
};
