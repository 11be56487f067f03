//! AUTH and ACL. Admission does the enforcing.

use super::common::help_command;
use crate::acl::commands as acl;
use crate::client::authorization;
use crate::command::{Command, Handler, LockScope};
use crate::db::{Context, Exclusive};
use crate::resp::{Args, Error, Reply, Result};

const ANYONE: &str = "noscript loading stale";
const ADMIN: &str = "admin noscript loading stale";
pub(super) const ON_ALL_NODES: &str = "request_policy:all_nodes response_policy:all_succeeded";

pub fn connection_commands() -> Vec<Command> {
    let flags = "noscript loading stale fast no_auth allow_busy @connection";
    let auth = Command::new("auth", -2, auth, flags)
        .find_secrets(|args, hide| hide(1..args.len()))
        .lock_scope(LockScope::Session);
    vec![auth.doc("1.0.0", "[username] password", "Logs in.")]
}

pub fn commands() -> Vec<Command> {
    let admin = |name, arity, handler: Handler| Command::new(name, arity, handler, ADMIN);
    let changing = |name, arity, handler| Command::exclusive(name, arity, handler, ADMIN);
    vec![
        Command::container("acl").doc("6.0.0", "", "Manages users and their rights."),
        help_command("acl|help", "loading stale", "6.0.0"),
        Command::new(
            "acl|cat",
            -2,
            |cx, args, reply| acl::categories(&cx.routing().acl, args, reply),
            ANYONE,
        )
        .doc("6.0.0", "[category]", "Lists the categories, or the commands in one."),
        Command::new(
            "acl|genpass",
            -2,
            |_, args, reply| acl::generate_password(args, reply),
            ANYONE,
        )
        .doc("6.0.0", "[bits]", "Makes a random password."),
        Command::new("acl|whoami", 2, who_am_i, ANYONE).doc(
            "6.0.0",
            "",
            "Names the connection's user.",
        ),
        changing("acl|setuser", -3, |cx, args, reply| {
            authorization::change_users(cx, |users| acl::set_user(users, args, reply))
        })
        .find_secrets(hide_user)
        .tips(ON_ALL_NODES)
        .doc("6.0.0", "username [rule [rule ...]]", "Creates or changes a user."),
        changing("acl|deluser", -3, |cx, args, reply| {
            authorization::change_users(cx, |users| acl::delete_users(users, args, reply))
        })
        .find_secrets(hide_user)
        .tips(ON_ALL_NODES)
        .doc(
            "6.0.0",
            "username [username ...]",
            "Deletes users and closes their connections.",
        ),
        changing("acl|load", 2, load).doc(
            "6.0.0",
            "",
            "Replaces the users with those of the ACL file.",
        ),
        changing("acl|save", 2, |cx, _, reply| acl::save(&cx.routing().acl, cx.config(), reply))
            .tips(ON_ALL_NODES)
            .doc("6.0.0", "", "Writes the users to the ACL file."),
        changing("acl|log", -2, |cx, args, reply| {
            acl::log(&mut cx.shared.acl_log.lock(), cx.now_ms, args, reply)
        })
        .doc("6.0.0", "[count | RESET]", "Lists recent refusals, or forgets them."),
        admin("acl|getuser", 3, |cx, args, reply| acl::get_user(&cx.routing().acl, args, reply))
            .find_secrets(hide_user)
            .doc("6.0.0", "username", "Describes a user."),
        admin("acl|list", 2, |cx, args, reply| acl::list(&cx.routing().acl, args, reply)).doc(
            "6.0.0",
            "",
            "Shows every user as a line of an ACL file.",
        ),
        admin("acl|users", 2, |cx, args, reply| acl::users(&cx.routing().acl, args, reply)).doc(
            "6.0.0",
            "",
            "Lists the users' names.",
        ),
        admin("acl|dryrun", -4, dry_run).doc(
            "7.0.0",
            "username command [arg [arg ...]]",
            "Tells whether a user may run a command.",
        ),
    ]
}

fn auth(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let (name, password) = acl::credentials(&cx.routing().acl, args)?;
    authorization::log_in(cx, args[0], name, password)?;
    reply.ok();
    Ok(())
}

fn who_am_i(cx: &mut Context, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(cx.user().map(|user| user.name()));
    Ok(())
}

fn load(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    let config = cx.routing().config.clone();
    authorization::change_users(cx, |users| acl::load(users, &config, reply))
}

fn dry_run(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let missing = |what: &[u8], name| Error::join(&[b"ERR ", what, b" '", name, b"' not found"]);
    let user = cx.routing().acl.user(args[2]).ok_or_else(|| missing(b"User", args[2]))?;
    let tried = &args[3..];
    cx.shared.commands.resolve(tried).ok_or_else(|| missing(b"Command", tried[0]))?;
    match cx.shared.commands.check(tried)?.format_denial(user, tried) {
        Some((reason, object)) => reply.bulk(acl::explain(user, reason, object)),
        None => reply.ok(),
    }
    Ok(())
}

fn hide_user(args: Args, hide: &mut dyn FnMut(std::ops::Range<usize>)) {
    hide(2..args.len());
}
