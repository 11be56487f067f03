//! Subscriptions to events. Only the Sentinel itself publishes.

use std::collections::BTreeSet;

use super::{Service, Session};
use crate::commands::connection::pong;
use crate::resp::{Args, Reply, Result};
use crate::util::glob;

/// The channels or the patterns, as the command's name says.
fn subscriptions(session: &mut Session) -> &mut BTreeSet<Vec<u8>> {
    if session.last_command.starts_with('p') {
        &mut session.patterns
    } else {
        &mut session.channels
    }
}

/// Confirmations are pushes, which CLIENT REPLY does not silence.
fn confirm(session: &mut Session, name: Option<&[u8]>) {
    session.output.push(3);
    session.output.bulk(session.last_command);
    session.output.bulk_or_null(name);
    session.output.count(session.subscriptions());
}

pub fn subscribe(cx: &mut Service, args: Args, _: &mut Reply) -> Result<()> {
    for name in &args[1..] {
        subscriptions(cx.session()).insert(name.to_vec());
        confirm(cx.session(), Some(name));
    }
    Ok(())
}

pub fn unsubscribe(cx: &mut Service, args: Args, _: &mut Reply) -> Result<()> {
    let session = cx.session();
    let names: Vec<Vec<u8>> = match args {
        [_] => subscriptions(session).iter().cloned().collect(),
        _ => args[1..].iter().map(|name| name.to_vec()).collect(),
    };
    if names.is_empty() {
        confirm(session, None);
    }
    for name in names {
        subscriptions(session).remove(&name);
        confirm(session, Some(&name));
    }
    Ok(())
}

pub fn ping(cx: &mut Service, args: Args, reply: &mut Reply) -> Result<()> {
    pong(args, cx.session().is_subscribed(), reply)
}

impl Service {
    pub fn publish_event(&mut self, channel: &str, detail: &str) {
        let (channel, detail) = (channel.as_bytes(), detail.as_bytes());
        for session in self.sessions.values_mut().filter(|s| s.is_subscribed() && !s.is_closing) {
            let mut push = |parts: &[&[u8]]| {
                session.output.push(parts.len());
                parts.iter().for_each(|part| session.output.bulk(part));
                self.touched.insert(session.id);
            };
            if session.channels.contains(channel) {
                push(&[b"message", channel, detail]);
            }
            for pattern in session.patterns.iter().filter(|p| glob::matches(p, channel)) {
                push(&[b"pmessage", pattern, channel, detail]);
            }
        }
        let limit = self.config.client_output_buffer_limit.pubsub.hard_bytes;
        self.caller = 0;
        self.dismiss(|session| {
            limit > 0 && session.is_subscribed() && session.output.len() > limit
        });
    }
}
