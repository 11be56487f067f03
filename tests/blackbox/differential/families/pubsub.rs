use super::*;

/// Each request has one reply: nothing is published while the connection is subscribed.
pub const FAMILY: Family = Family {
    name: "pubsub",
    commands: &[
        exact("(PUBLISH|SPUBLISH) <channel> <value>"),
        exact("PUBSUB <question>"),
        exact("SUBSCRIBE a ; <meanwhile> ; UNSUBSCRIBE [a]").unwrapped(),
        exact("PSUBSCRIBE a* ; <meanwhile> ; PUNSUBSCRIBE [a*]").unwrapped(),
        exact("SSUBSCRIBE a ; <meanwhile> ; SUNSUBSCRIBE [a]").unwrapped(),
        exact("(UNSUBSCRIBE|PUNSUBSCRIBE|SUNSUBSCRIBE) [<channel>]").unwrapped().verbatim(),
    ],
    classes: &[
        ("channel", "a|b|''"),
        (
            "question",
            "(CHANNELS|SHARDCHANNELS) [<pattern>]|(NUMSUB|SHARDNUMSUB) [{<channel>}]|NUMPAT",
        ),
        ("meanwhile", "PING [<value>]|GET <key>|PUBSUB <question>"),
    ],
    ..Family::EMPTY
};
