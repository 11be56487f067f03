//! CLIENT INFO, LIST and KILL: choosing clients. A Sentinel chooses among its own by the same rules.

use std::sync::Arc;

use super::find_client;
use crate::acl::Acl;
use crate::client::{Client, ClientFlags, cleanup, registry};
use crate::db::{Context, Exclusive};
use crate::resp::{Arg, Args, Error, Options, Reply, Result};

pub fn info(cx: &mut Context, args: Args, reply: &mut Reply) -> Result<()> {
    reply_lines(cx, args, &[Arc::clone(cx.client)], reply);
    Ok(())
}

pub fn list(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let clients = match Listing::parse(args)? {
        Listing::Matching(filter) => select(cx, &filter),
        Listing::Ids(ids) => ids.into_iter().filter_map(|id| find_client(cx, id)).collect(),
    };
    reply_lines(cx, args, &clients, reply);
    Ok(())
}

fn reply_lines(cx: &Context, args: Args, clients: &[Arc<Client>], reply: &mut Reply) {
    let line = |client: &Arc<Client>| {
        let running = if client.address == cx.client.address { args } else { &[] };
        registry::describe_client(cx, client, running.iter().map(|arg| arg.len()).sum()) + "\n"
    };
    reply.verbatim(b"txt", clients.iter().map(line).collect::<String>());
}

pub fn kill(cx: &mut Exclusive, args: Args, reply: &mut Reply) -> Result<()> {
    let doomed = select(cx, &Filter::of_kill(&cx.routing().acl, args)?);
    doomed.iter().for_each(|client| cleanup::kill_client(cx, client));
    report_kill(args, doomed.len(), reply)
}

pub fn report_kill(args: Args, count: usize, reply: &mut Reply) -> Result<()> {
    match args.len() {
        3 if count == 0 => return Err(Error::new("ERR No such client")),
        3 => reply.ok(),
        _ => reply.count(count),
    }
    Ok(())
}

fn select(cx: &Context, filter: &Filter) -> Vec<Arc<Client>> {
    let mut clients = cx.shared.list_open_clients();
    clients.retain(|client| {
        let client_state = client.session.lock().client_state;
        filter.matches(&Candidate {
            id: client.address.id,
            is_caller: client.address == cx.client.address,
            class: Class::of(client_state.flags),
            user: client_state.user,
            names: &|| {
                [
                    client.peer.format_remote_address(cx.config()),
                    client.peer.format_local_address(cx.config()),
                ]
            },
            age_seconds: registry::seconds_since(cx, client.connected_ms),
        })
    });
    clients
}

/// What CLIENT LIST asks for.
pub enum Listing<'a> {
    Matching(Filter<'a>),
    Ids(Vec<i64>),
}

impl Listing<'_> {
    pub fn parse(args: Args) -> Result<Self> {
        match &args[2..] {
            [] => Ok(Listing::Matching(Filter::default())),
            [word, name] if word.is("TYPE") => Ok(Listing::Matching(Filter {
                class: Some(Class::named(name)?),
                ..Filter::default()
            })),
            [word, ids @ ..] if word.is("ID") && !ids.is_empty() => {
                let ids: Result<_> = ids.iter().map(|id| id.int()).collect();
                ids.map(Listing::Ids).or(Err(Error::new("ERR Invalid client ID")))
            }
            _ => Err(Error::SYNTAX),
        }
    }
}

/// What a filter can ask about a client.
pub struct Candidate<'a> {
    pub id: u64,
    pub is_caller: bool,
    pub class: Class,
    pub user: u32,
    /// Its address, and the one that it has connected to.
    pub names: &'a dyn Fn() -> [String; 2],
    pub age_seconds: i64,
}

#[derive(Default)]
pub struct Filter<'a> {
    id: Option<u64>,
    class: Option<Class>,
    user: Option<u32>,
    remote: Option<&'a [u8]>,
    local: Option<&'a [u8]>,
    min_age_seconds: i64,
    spares_caller: bool,
}

impl<'a> Filter<'a> {
    pub fn of_kill(acl: &Acl, args: Args<'a>) -> Result<Self> {
        if let [_, _, remote] = args {
            return Ok(Filter { remote: Some(remote), ..Filter::default() });
        }
        let (mut filter, mut options) =
            (Filter { spares_caller: true, ..Filter::default() }, Options(&args[2..]));
        while let Some(word) = options.next() {
            let value = options.value()?;
            match &word.to_ascii_lowercase()[..] {
                b"id" => {
                    let id =
                        value.at_least(1, Error::new("ERR client-id should be greater than 0"))?;
                    filter.id = Some(id as u64);
                }
                b"type" => filter.class = Some(Class::named(value)?),
                b"user" => match acl.user(value) {
                    Some(user) => filter.user = Some(user.id()),
                    None => return Err(Error::join(&[b"ERR No such user '", value, b"'"])),
                },
                b"addr" => filter.remote = Some(value),
                b"laddr" => filter.local = Some(value),
                b"maxage" => match value.int() {
                    Ok(seconds @ 1..) => filter.min_age_seconds = seconds,
                    Ok(_) => return Err(Error::new("ERR maxage should be greater than 0")),
                    Err(_) => {
                        return Err(Error::new("ERR maxage is not an integer or out of range"));
                    }
                },
                b"skipme" if value.is("YES") || value.is("NO") => {
                    filter.spares_caller = value.is("YES")
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(filter)
    }

    pub fn matches(&self, client: &Candidate) -> bool {
        !(self.spares_caller && client.is_caller)
            && self.id.is_none_or(|id| id == client.id)
            && self.class.is_none_or(|class| class == client.class)
            && self.user.is_none_or(|user| user == client.user)
            && self.remote.is_none_or(|name| name == (client.names)()[0].as_bytes())
            && self.local.is_none_or(|name| name == (client.names)()[1].as_bytes())
            && client.age_seconds >= self.min_age_seconds
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Normal,
    Master,
    Replica,
    Subscriber,
}

impl Class {
    fn named(name: &[u8]) -> Result<Class> {
        match &name.to_ascii_lowercase()[..] {
            b"normal" => Ok(Class::Normal),
            b"master" => Ok(Class::Master),
            b"replica" | b"slave" => Ok(Class::Replica),
            b"pubsub" => Ok(Class::Subscriber),
            _ => Err(Error::join(&[b"ERR Unknown client type '", name, b"'"])),
        }
    }

    fn of(flags: ClientFlags) -> Class {
        match flags {
            flags if flags.contains(ClientFlags::REPLAY) => Class::Master,
            flags if flags.contains(ClientFlags::REPLICA) => Class::Replica,
            flags if flags.contains(ClientFlags::SUBSCRIBED) => Class::Subscriber,
            _ => Class::Normal,
        }
    }
}
