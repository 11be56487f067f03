//! The ACL subcommands that need nothing of a server, shared by it and by Sentinel.

use std::fs::File;
use std::io::Read;

use super::{Acl, Categories, DEFAULT_USER, Log, Reason, Selector, User, lossy};
use crate::config::Config;
use crate::resp::{Arg, Args, Error, Reply, Result};
use crate::util::fs::replace_file;

const MAX_PASSWORD_BITS: usize = 4096;

pub const NOAUTH: Error = Error::new("NOAUTH Authentication required.");
pub const WRONGPASS: Error =
    Error::new("WRONGPASS invalid username-password pair or user is disabled.");

/// The user name and password of an AUTH.
pub fn credentials<'a>(acl: &Acl, args: Args<'a>) -> Result<(&'a [u8], &'a [u8])> {
    match *args {
        [_, _] if acl.default_user().takes_any_password() => Err(Error::new(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [_, password] => Ok((DEFAULT_USER, password)),
        [_, user, password] => Ok((user, password)),
        _ => Err(Error::SYNTAX),
    }
}

/// A refusal in full, as DRYRUN gives it.
pub fn explain(user: &User, reason: Reason, object: &[u8]) -> Vec<u8> {
    let verb = if reason == Reason::Command { "run" } else { "access" };
    let middle = format!(" has no permissions to {verb} the '");
    [b"User ", user.name(), middle.as_bytes(), object, b"' ", reason.name().as_bytes()].concat()
}

/// A refusal as its client gets it, which does not repeat the key or channel.
pub fn no_permission(user: &User, reason: Reason, object: &[u8]) -> Error {
    match reason {
        Reason::Command => Error::join(&[b"NOPERM ", &explain(user, reason, object)]),
        _ => format!("NOPERM No permissions to access a {}", reason.name()).into(),
    }
}

pub fn set_user(acl: &mut Acl, args: Args, reply: &mut Reply) -> Result<()> {
    acl.set_user(args[2], &args[3..]).map_err(|cause| format!("ERR {cause}"))?;
    reply.ok();
    Ok(())
}

pub fn delete_users(acl: &mut Acl, args: Args, reply: &mut Reply) -> Result<()> {
    if args[2..].contains(&DEFAULT_USER) {
        return Err(Error::new("ERR The 'default' user cannot be removed"));
    }
    reply.count(args[2..].iter().filter(|name| acl.delete_user(name)).count());
    Ok(())
}

fn acl_file(config: &Config) -> Result<&str> {
    Some(&*config.aclfile).filter(|path| !path.is_empty()).ok_or(Error::new(
        "ERR This Redis instance is not configured to use an ACL file. You may want to specify \
         users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a \
         Redis configuration file set) in order to store users in the Redis configuration.",
    ))
}

pub fn load(acl: &mut Acl, config: &Config, reply: &mut Reply) -> Result<()> {
    *acl = acl.read_file(acl_file(config)?).map_err(|cause| format!("ERR {cause}"))?;
    reply.ok();
    Ok(())
}

pub fn save(acl: &Acl, config: &Config, reply: &mut Reply) -> Result<()> {
    replace_file(acl_file(config)?.as_ref(), &acl.to_file()).map_err(|error| {
        log::warn!("Saving the ACL file failed: {error}");
        Error::new(
            "ERR There was an error trying to save the ACLs. Please check the server logs for more \
             information",
        )
    })?;
    reply.ok();
    Ok(())
}

pub fn users(acl: &Acl, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulks(acl.users().map(|user| user.name()));
    Ok(())
}

pub fn list(acl: &Acl, _: Args, reply: &mut Reply) -> Result<()> {
    reply.bulks(acl.users().map(|user| user.declaration().join(&b' ')));
    Ok(())
}

pub fn get_user(acl: &Acl, args: Args, reply: &mut Reply) -> Result<()> {
    let Some(user) = acl.user(args[2]) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.password_hashes());
    describe_selector(&user.selectors()[0], reply);
    reply.bulk("selectors");
    reply.array(user.selectors().len() - 1);
    for selector in &user.selectors()[1..] {
        reply.map(3);
        describe_selector(selector, reply);
    }
    Ok(())
}

fn describe_selector(selector: &Selector, reply: &mut Reply) {
    let rules = [selector.command_rules(), selector.key_rules(), selector.channel_rules()];
    for (name, rules) in ["commands", "keys", "channels"].into_iter().zip(rules) {
        reply.bulk(name);
        reply.bulk(rules.join(&b' '));
    }
}

/// The error for arguments beyond a subcommand's optional one.
fn at_most_one(args: Args<'_>) -> Result<Option<&[u8]>> {
    if args.len() > 3 {
        let start = b"ERR unknown subcommand or wrong number of arguments for '";
        return Err(Error::join(&[start, args[1], b"'. Try ACL HELP."]));
    }
    Ok(args.get(2).copied())
}

pub fn categories(acl: &Acl, args: Args, reply: &mut Reply) -> Result<()> {
    let names: Vec<String> = match at_most_one(args)? {
        None => Categories::all().names().collect(),
        Some(name) => {
            let unknown = || format!("ERR Unknown category '{:.128}'", lossy(name));
            let requested = Categories::named(name).ok_or_else(unknown)?;
            let commands = acl.commands().iter().filter(|one| one.categories.contains(requested));
            commands.map(|command| command.name.clone()).collect()
        }
    };
    reply.bulks(names);
    Ok(())
}

pub fn generate_password(args: Args, reply: &mut Reply) -> Result<()> {
    let bits = at_most_one(args)?.map_or(Ok(256), |bits| bits.int())?;
    if !(1..=MAX_PASSWORD_BITS as i64).contains(&bits) {
        return Err(Error::new(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a \
             positive number up to 4096",
        ));
    }
    let mut random = [0; MAX_PASSWORD_BITS / 8];
    let filled = File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut random));
    filled.map_err(|error| format!("ERR {error}"))?;
    reply.bulk(&hex::encode(random)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

pub fn log(log: &mut Log, now_ms: i64, args: Args, reply: &mut Reply) -> Result<()> {
    let option = at_most_one(args)?;
    if option.is_some_and(|option| option.is("reset")) {
        log.clear();
        reply.ok();
        return Ok(());
    }
    let count = option.map_or(Ok(10), |count| count.int())?;
    let entries = log.entries().take(count.max(0) as usize);
    reply.array(entries.len());
    for entry in entries {
        let number = |reply: &mut Reply, name, value| {
            reply.bulk(name);
            reply.integer(value);
        };
        reply.map(10);
        number(reply, "count", entry.count as i64);
        let (reason, scope) = (entry.reason.name().as_bytes(), entry.scope.name().as_bytes());
        let (object, user) = (&entry.object[..], &entry.username[..]);
        for part in [b"reason", reason, b"context", scope, b"object", object, b"username", user] {
            reply.bulk(part);
        }
        reply.bulk("age-seconds");
        reply.double((now_ms - entry.updated_ms) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&entry.client_info);
        number(reply, "entry-id", entry.id as i64);
        number(reply, "timestamp-created", entry.created_ms);
        number(reply, "timestamp-last-updated", entry.updated_ms);
    }
    Ok(())
}
