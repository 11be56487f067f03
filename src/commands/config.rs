//! CONFIG. The settings are plain data; each service puts its own into effect.

use std::sync::Arc;

use super::acl::ON_ALL_NODES;
use super::common::help_command;
use crate::client::tracking;
use crate::command::Command;
use crate::config::{Config, Permit, PubsubDefault, Rewrite, SetError};
use crate::db::eviction::budget;
use crate::db::{Context, Exclusive};
use crate::resp::{Args, Error, Reply, Result};
use crate::util::os_error_text;
use crate::util::words::spell_line;

const FLAGS: &str = "admin noscript loading stale";

pub fn commands() -> Vec<Command> {
    let changing =
        |name, arity, handler| Command::exclusive(name, arity, handler, FLAGS).tips(ON_ALL_NODES);
    vec![
        Command::container("config").doc("2.0.0", "", "Reads and changes the settings."),
        help_command("config|help", "loading stale", "5.0.0"),
        Command::new("config|get", -3, get, FLAGS).doc(
            "2.0.0",
            "parameter [parameter ...]",
            "Shows the settings that match patterns.",
        ),
        changing("config|set", -4, set).find_secrets(find_secret_values).doc(
            "2.0.0",
            "parameter value [parameter value ...]",
            "Changes all of these settings, or none.",
        ),
        changing("config|rewrite", 2, rewrite).doc(
            "2.8.0",
            "",
            "Brings the config file up to date.",
        ),
        changing("config|resetstat", 2, reset_stats).doc("2.0.0", "", "Zeroes INFO's counters."),
    ]
}

fn get(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    let found = cx.config().get(args[2..].iter().copied());
    reply.map(found.len());
    for (name, value) in found {
        reply.bulk(name);
        reply.bulk(value);
    }
    Ok(())
}

fn set(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::SYNTAX) };
    let pairs: Vec<_> = pairs.iter().map(|&[name, value]| (name, value)).collect();
    let permit = Permit {
        protected: cx.config().enable_protected_configs.allows(cx.client.peer.is_local()),
        is_loading: cx.routing().is_loading,
    };
    let mut config = cx.config().clone();
    config.set(&pairs, permit)?;
    let has_new_password = config.requirepass != cx.config().requirepass;
    reconfigure(cx, config).map_err(|error| blame(error, args[2]))?;
    cx.update_routing(|routing| {
        let acl = Arc::make_mut(&mut routing.acl);
        acl.grant_all_channels(routing.config.acl_pubsub_default == PubsubDefault::AllChannels);
        if has_new_password {
            acl.require_password(&routing.config.requirepass);
        }
    });
    reply.ok();
    Ok(())
}

/// Has every service apply `config`. If one cannot, those that were asked go back.
fn reconfigure(cx: &mut Exclusive, config: Config) -> Result<()> {
    let swap = |cx: &mut Exclusive, new| {
        cx.update_routing(|routing| std::mem::replace(&mut routing.config, new))
    };
    let old = swap(cx, Arc::new(config));
    let services = cx.shared.services.configurables();
    for (index, service) in services.iter().enumerate() {
        let Err(error) = service.configure(cx, &old) else { continue };
        log::warn!("Restoring the previous settings: {error}");
        let failed = swap(cx, old);
        for service in &services[..=index] {
            if let Err(error) = service.configure(cx, &failed) {
                log::warn!("Failed restoring the previous settings: {error}");
            }
        }
        return Err(error);
    }
    cx.shared.budget.monitor.apply_config(cx, &old);
    budget::evict_clients(cx);
    tracking::limit_tracked_keys(cx);
    Ok(())
}

/// A service's error in CONFIG SET's form, unless it has named the setting itself.
fn blame(error: Error, name: &[u8]) -> Error {
    match error.text() {
        text if text.starts_with(b"ERR CONFIG SET failed") => error,
        text => {
            let cause = String::from_utf8_lossy(text.strip_prefix(b"ERR ").unwrap_or(text));
            SetError::refused(name, cause).into()
        }
    }
}

fn rewrite(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    rewrite_file(cx, false)?;
    reply.ok();
    Ok(())
}

/// CONFIG REWRITE; with `every_setting`, of those that the file already implies too.
pub fn rewrite_file(cx: &Context, every_setting: bool) -> Result<()> {
    let config = cx.config();
    if config.file.is_none() {
        return Err(Error::new("ERR The server is running without a config file"));
    }
    let rewrite = || {
        let included_users = config.read_included_users()?;
        let mut users =
            cx.routing().acl.list_declarations(&included_users).map_err(std::io::Error::other)?;
        users.retain(|_| config.aclfile.is_empty());
        let lines = users.iter().map(|words| spell_line(words).into()).collect();
        config.rewrite(&Rewrite { statements: vec![("user", lines)], every_setting })
    };
    if let Err(error) = rewrite() {
        log::warn!("CONFIG REWRITE failed: {error}");
        return Err(format!("ERR Rewriting config file: {}", os_error_text(&error)).into());
    }
    log::info!("CONFIG REWRITE executed with success.");
    Ok(())
}

fn reset_stats(cx: &mut Exclusive, _: Args, reply: &mut Reply) -> Result<()> {
    cx.held_shards().iter().for_each(|index| cx.shard_mut(index).stats.reset());
    cx.shared.services.metric_sources().iter().for_each(|source| source.reset_stats(cx));
    reply.ok();
    Ok(())
}

fn find_secret_values(args: Args, hide: &mut dyn FnMut(std::ops::Range<usize>)) {
    (2..args.len())
        .filter(|&index| crate::config::is_secret(args[index]))
        .for_each(|index| hide(index + 1..index + 2));
}
