//! Redacts the secrets in a command for MONITOR and the slow log.

use super::Command;
use crate::resp::Args;

const REDACTED: &[u8] = b"(redacted)";

/// Returns `args` with passwords, user names and secret settings replaced. The arguments may be
/// malformed.
pub fn redact<'a>(command: &Command, args: Args<'a>) -> Vec<&'a [u8]> {
    let mut shown = args.to_vec();
    if let Some(find_secrets) = command.secret_finder {
        find_secrets(args, &mut |range| {
            shown.iter_mut().take(range.end).skip(range.start).for_each(|arg| *arg = REDACTED)
        });
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_nothing_else() {
        let commands = crate::server::command_table();
        for (name, line, expected) in [
            ("auth", "AUTH u p extra", "AUTH ? ? ?"),
            ("hello", "HELLO 3 SETNAME n auth u p", "HELLO 3 SETNAME n auth ? ?"),
            ("hello", "HELLO 3 AUTH p", "HELLO 3 AUTH ?"),
            ("acl|setuser", "ACL SETUSER u >p", "ACL SETUSER ? ?"),
            ("config|set", "CONFIG SET port 1 RequirePass p", "CONFIG SET port 1 RequirePass ?"),
            ("config|set", "CONFIG SET port masterauth p", "CONFIG SET port masterauth ?"),
            ("migrate", "MIGRATE h 1 k 0 5 AUTH2 keys p", "MIGRATE h 1 k 0 5 AUTH2 ? ?"),
            (
                "migrate",
                "MIGRATE h 1 k 0 5 AUTH p KEYS auth k",
                "MIGRATE h 1 k 0 5 AUTH ? KEYS auth k",
            ),
            ("set", "SET auth p", "SET auth p"),
        ] {
            let args: Vec<_> = line.split(' ').map(str::as_bytes).collect();
            let shown =
                redact(commands.find_by_full_name(name.as_bytes()).unwrap(), &args).join(&b' ');
            assert_eq!(String::from_utf8_lossy(&shown), expected.replace('?', "(redacted)"));
        }
    }
}
