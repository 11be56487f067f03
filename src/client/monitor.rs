//! MONITOR: sends a line for each command, in the total order.

use std::fmt::Write;
use std::sync::Arc;

use super::ClientFlags;
use crate::acl::Categories;
use crate::command::{Command, Flags, redact};
use crate::db::{Context, Delivery, Exclusive, Nesting};
use crate::resp::Args;
use crate::util::{clock, words};

impl Command {
    /// Returns whether the command runs a script. Its MONITOR line precedes those of the commands
    /// that it calls.
    pub fn runs_script(&self) -> bool {
        self.flags.contains(Flags::SKIP_MONITOR) && self.categories.contains(Categories::SCRIPTING)
    }
}

pub fn set_monitoring(cx: &mut Exclusive, is_on: bool) {
    let (address, monitors) = (cx.client.address, &mut cx.global_mut().monitors);
    if is_on {
        monitors.add(address)
    } else {
        monitors.remove(address)
    }
    let has_monitors = monitors.count() > 0;
    cx.update_routing(|routing| routing.has_monitors = has_monitors);
    cx.update_client_state(|client_state| client_state.flags.set(ClientFlags::MONITOR, is_on));
}

#[cold]
pub fn feed_monitors(cx: &mut Context, command: &Command, args: Args) {
    if command.flags.contains(Flags::ADMIN) || cx.nesting.contains(Nesting::RETRY) {
        return;
    }
    let origin = match cx.client.peer.tcp {
        _ if cx.nesting.contains(Nesting::SCRIPT) => "lua".to_owned(),
        Some((remote, _)) => remote.to_string(),
        None => format!("unix:{}", cx.config().unixsocket.escape_debug()),
    };
    let micros = clock::unix_micros();
    let mut line = format!(
        "+{}.{:06} [{} {origin}]",
        micros / 1_000_000,
        micros % 1_000_000,
        cx.client_state.db
    );
    for arg in redact(command, args) {
        write!(line, " {}", words::quote(arg)).expect("a String takes any write");
    }
    let line = Arc::new((line + "\r\n").into_bytes());
    cx.guard.global().monitors.send(cx.execution, || Delivery::Raw(Arc::clone(&line)));
}
