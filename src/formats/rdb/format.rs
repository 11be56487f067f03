//! The constants of RDB files and DUMP payloads.

use crate::formats::error::{Error, Result};

/// An RDB format version. Redis counts up from 1; Valkey 9 left that series for 80.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    pub const FIRST_WITH_CHECKSUM: Version = Version(5);
    /// The oldest version that this server writes.
    pub const REDIS_5: Version = Version(9);
    pub const REDIS_7_0: Version = Version(10);
    /// The newest that both Redis and Valkey read.
    pub const REDIS_7_2: Version = Version(11);
    pub const REDIS_7_4: Version = Version(12);
    pub const REDIS_8_6: Version = Version(13);
    pub const REDIS_8_8: Version = Version(14);
    pub const VALKEY_9: Version = Version(80);

    pub const HEADER_BYTES: usize = 9;

    pub fn is_readable(self) -> bool {
        self <= Version::REDIS_8_8 || self == Version::VALKEY_9
    }

    pub fn from_header(header: &[u8]) -> Result<Version> {
        let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        match number.map(Version) {
            None | Some(Version(0)) => Err(Error::Malformed("not an RDB file")),
            Some(version) if version.is_readable() => Ok(version),
            Some(Version(number)) => Err(Error::Unsupported(format!(
                "RDB version {number} is newer than this server reads (up to 14, and Valkey's 80)"
            ))),
        }
    }

    pub fn header(self) -> Vec<u8> {
        match self {
            Version::VALKEY_9 => format!("VALKEY{:03}", self.0).into_bytes(),
            _ => format!("REDIS{:04}", self.0).into_bytes(),
        }
    }
}

/// The first byte of a length or string.
pub mod prefix {
    pub const LENGTH_14: u8 = 0x40;
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INT_8: u8 = 0xc0;
    pub const INT_16: u8 = 0xc1;
    pub const INT_32: u8 = 0xc2;
    pub const LZF: u8 = 0xc3;
}

/// The first byte of a record that is not a key.
pub mod opcode {
    /// Module metadata on a key in Redis; an unfinished slot import in Valkey.
    pub const VENDOR_STATE: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const FUNCTION_PRERELEASE: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const EXPIRY_MS: u8 = 252;
    pub const EXPIRY_SECONDS: u8 = 253;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

/// The first byte of a key's record, which identifies the layout of its value.
pub mod tag {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_TEXT_SCORES: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const MODULE_PRERELEASE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// Two layouts share this number: Valkey 9's, and that of Redis 7.4's release candidates.
    pub const HASH_ABSOLUTE_EXPIRY: u8 = 22;
    pub const HASH_LISTPACK_EXPIRY_PRERELEASE: u8 = 23;
    pub const HASH_EXPIRY: u8 = 24;
    pub const HASH_LISTPACK_EXPIRY: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
}
