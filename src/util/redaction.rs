//! `hide-user-data-from-log`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

pub fn set_enabled(is_enabled: bool) {
    IS_ENABLED.store(is_enabled, Relaxed);
}

/// Formats `user_data`, such as a key or an error that quotes arguments, for the log.
pub fn format_user_data(user_data: &[u8]) -> String {
    if IS_ENABLED.load(Relaxed) {
        "*redacted*".into()
    } else {
        user_data.escape_ascii().to_string()
    }
}
