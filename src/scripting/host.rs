//! What a running script needs from the server.

use crate::db::Destinations;
use crate::resp::{Args, Protocol};

pub trait Host {
    /// Runs a command and gives its reply, encoded. A refusal is an error reply.
    fn call(&mut self, args: Args, protocol: Protocol) -> &[u8];

    /// Whether the caller's user may run this command, or why the question makes no sense.
    fn permits(&mut self, args: Args) -> Result<bool, &'static str>;

    /// `redis.set_repl`.
    fn set_destinations(&mut self, destinations: Destinations);

    /// Called every so often during a long script. True ends the script.
    fn is_killed(&mut self) -> bool;
}
