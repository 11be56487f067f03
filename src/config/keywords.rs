//! Settings whose value is one of a few words.

use super::syntax::{Outcome, Syntax, Words, choose, one};

/// The syntax of every enum here.
pub(super) struct Keyword;

macro_rules! keywords {
    ($($(#[$meta:meta])* $name:ident {
        $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* $(,)?
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            #[default]
            $first,
            $($variant,)*
        }

        impl $name {
            const WORDS: &[&str] = &[$first_word, $($word,)*];

            /// As a config file spells it.
            pub fn name(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl Syntax<$name> for Keyword {
            fn parse(&self, words: &Words, value: &mut $name) -> Outcome {
                *value = [$name::$first, $($name::$variant,)*][choose($name::WORDS, one(words)?)?];
                Ok(())
            }

            fn show(&self, value: &$name) -> Vec<u8> {
                value.name().into()
            }
        }
    )*};
}

keywords! {
    IoDriver { Auto = "auto", IoUring = "io_uring", Epoll = "epoll" }
    MaxmemoryPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm",
        AllkeysLru = "allkeys-lru",
        AllkeysLfu = "allkeys-lfu",
        AllkeysRandom = "allkeys-random",
        AllkeysLrm = "allkeys-lrm",
        NoEviction = "noeviction",
        AllkeysLhd = "allkeys-lhd",
    }
    AppendFsync { Everysec = "everysec", Always = "always", No = "no" }
    LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }
    SyslogFacility {
        User = "user",
        Local0 = "local0",
        Local1 = "local1",
        Local2 = "local2",
        Local3 = "local3",
        Local4 = "local4",
        Local5 = "local5",
        Local6 = "local6",
        Local7 = "local7",
    }
    Supervised { Upstart = "upstart", Systemd = "systemd", Auto = "auto", No = "no" }
    OomScoreAdj { No = "no", Yes = "yes", Relative = "relative", Absolute = "absolute" }
    /// Who may do something that is dangerous.
    Guard { No = "no", Yes = "yes", Local = "local" }
    PubsubDefault { AllChannels = "allchannels", ResetChannels = "resetchannels" }
    TlsAuthClients { No = "no", Yes = "yes", Optional = "optional" }
    TlsClientUser { CommonName = "CN", Off = "off" }
    DisklessLoad {
        Disabled = "disabled",
        OnEmptyDb = "on-empty-db",
        Swapdb = "swapdb",
        Flushdb = "flushdb",
    }
    PropagationErrors { Ignore = "ignore", Panic = "panic", PanicOnReplicas = "panic-on-replicas" }
    EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" }
}

impl Guard {
    pub fn allows(self, client_is_local: bool) -> bool {
        self == Guard::Yes || (self == Guard::Local && client_is_local)
    }
}
