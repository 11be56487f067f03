//! Every command that a Sentinel answers, declared once for dispatch, ACLs, COMMAND and HELP.

use std::collections::HashMap;

use super::{Service, access, clients, control, info, introspection, pubsub, queries};
use crate::acl::{Categories, CommandInfo};
use crate::config::{ConfigError, Directive};
use crate::resp::{Args, Error, Reply, Result};

type Handler = fn(&mut Service, Args, &mut Reply) -> Result<()>;

const SLOW: Categories = Categories::SLOW;
const FAST: Categories = Categories::FAST;
const RISKY: Categories = SLOW.union(Categories::DANGEROUS);
const ADMIN: Categories = RISKY.union(Categories::ADMIN);
const QUICK_ADMIN: Categories = ADMIN.difference(SLOW).union(FAST);
const CLIENT: Categories = SLOW.union(Categories::CONNECTION);
const CLIENT_ADMIN: Categories = CLIENT.union(ADMIN);
const GREETING: Categories = FAST.union(Categories::CONNECTION);
const LISTEN: Categories = SLOW.union(Categories::PUBSUB);
const SPEAK: Categories = FAST.union(Categories::PUBSUB);

/// How much of a client's text an error repeats.
const MAX_ECHO_BYTES: usize = 128;

pub struct Command {
    /// `parent|child` for a subcommand.
    pub name: &'static str,
    /// The number of words; if negative, the least number.
    pub arity: i64,
    pub categories: Categories,
    pub run: Handler,
    pub usage: &'static str,
    pub summary: &'static str,
}

macro_rules! commands {
    ($($name:literal $arity:literal $categories:ident $run:path, $usage:literal $summary:literal;)*) => {
        pub static COMMANDS: &[Command] = &[$(Command {
            name: $name,
            arity: $arity,
            categories: $categories,
            run: $run,
            usage: $usage,
            summary: $summary,
        }),*];
    };
}

commands! {
    "auth" -2 GREETING access::auth, "[user] password" "Logs the connection in.";
    "hello" -1 GREETING clients::hello, "[version [option ...]]" "Chooses the protocol.";
    "info" -1 RISKY info::info, "[section ...]" "Reports the state of this Sentinel.";
    "ping" -1 GREETING pubsub::ping, "[message]" "Tests the connection.";
    "publish" 3 SPEAK control::publish, "channel message" "Takes another Sentinel's hello.";
    "role" 1 QUICK_ADMIN queries::role, "" "Names the watched masters.";
    "shutdown" -1 ADMIN control::shutdown, "" "Stops this Sentinel.";
    "subscribe" -2 LISTEN pubsub::subscribe, "event ..." "Listens for events.";
    "psubscribe" -2 LISTEN pubsub::subscribe, "pattern ..." "Listens for matching events.";
    "unsubscribe" -1 LISTEN pubsub::unsubscribe, "[event ...]" "Undoes SUBSCRIBE.";
    "punsubscribe" -1 LISTEN pubsub::unsubscribe, "[pattern ...]" "Undoes PSUBSCRIBE.";

    "sentinel" -2 ADMIN introspection::help, "" "Monitoring and failover.";
    "sentinel|ckquorum" 3 ADMIN queries::check_quorum, "name"
        "Tells whether enough Sentinels are up to agree on a failover.";
    "sentinel|config" -4 ADMIN control::config, "GET pattern ... | SET setting value ..."
        "Reads or changes the settings of this Sentinel.";
    "sentinel|debug" -2 ADMIN control::debug, "[period milliseconds ...]"
        "Lists or changes the protocol's periods, until a restart.";
    "sentinel|failover" 3 ADMIN control::failover, "name" "Promotes a replica now, with no vote.";
    "sentinel|flushconfig" 2 ADMIN control::flush_config, "" "Writes the config file.";
    "sentinel|get-master-addr-by-name" 3 ADMIN queries::master_address, "name"
        "Gives the host and port to write to.";
    "sentinel|info-cache" -3 ADMIN queries::info_cache, "name ..."
        "Gives the last INFO of each server, with its age.";
    "sentinel|is-master-down-by-addr" 6 ADMIN control::is_master_down, "host port epoch id|*"
        "Gives another Sentinel our view of a master, and our vote.";
    "sentinel|master" 3 ADMIN queries::master, "name" "Describes one master.";
    "sentinel|masters" 2 ADMIN queries::masters, "" "Describes every master.";
    "sentinel|monitor" 6 ADMIN control::monitor, "name host port quorum" "Watches a master.";
    "sentinel|myid" 2 ADMIN queries::my_id, "" "Gives the id by which other Sentinels know this one.";
    "sentinel|pending-scripts" 2 ADMIN queries::pending_scripts, "" "Lists unfinished scripts.";
    "sentinel|remove" 3 ADMIN control::remove, "name" "Stops watching a master.";
    "sentinel|replicas" 3 ADMIN queries::replicas, "name" "Describes a master's replicas.";
    "sentinel|reset" 3 ADMIN control::reset, "pattern"
        "Forgets the replicas and Sentinels of the matching masters.";
    "sentinel|sentinels" 3 ADMIN queries::sentinels, "name" "Describes a master's other Sentinels.";
    "sentinel|set" -5 ADMIN control::set, "name option value ..." "Changes a master's options.";
    "sentinel|simulate-failure" -3 ADMIN control::simulate_failure, "point ... | HELP"
        "Makes this Sentinel exit in the middle of its next failover.";
    "sentinel|slaves" 3 ADMIN queries::replicas, "name" "The old name of REPLICAS.";
    "sentinel|help" 2 SLOW introspection::help, "" "Shows this list.";

    "client" -2 SLOW introspection::help, "" "Connections.";
    "client|getname" 2 CLIENT clients::get_name, "" "Gives this connection's name.";
    "client|id" 2 CLIENT clients::id, "" "Gives this connection's number.";
    "client|info" 2 CLIENT clients::info, "" "Describes this connection.";
    "client|kill" -3 CLIENT_ADMIN clients::kill, "address | filter value ..." "Closes connections.";
    "client|list" -2 CLIENT_ADMIN clients::list, "[TYPE type | ID id ...]" "Describes connections.";
    "client|no-evict" 3 CLIENT_ADMIN clients::no_evict, "ON|OFF"
        "Sets a flag only: a Sentinel evicts nobody.";
    "client|pause" -3 CLIENT_ADMIN clients::pause, "milliseconds [WRITE|ALL]" "Holds commands back.";
    "client|reply" 3 CLIENT clients::reply_mode, "ON|OFF|SKIP" "Turns replies on or off.";
    "client|setinfo" 4 CLIENT clients::set_info, "LIB-NAME|LIB-VER value" "Names the client library.";
    "client|setname" 3 CLIENT clients::set_name, "name" "Names this connection.";
    "client|unpause" 2 CLIENT_ADMIN clients::unpause, "" "Ends a pause.";
    "client|help" 2 CLIENT introspection::help, "" "Shows this list.";

    "acl" -2 SLOW introspection::help, "" "Users and their rights.";
    "acl|cat" -2 SLOW access::categories, "[category]" "Lists the categories, or one's commands.";
    "acl|deluser" -3 ADMIN access::delete_users, "user ..." "Deletes users and closes their clients.";
    "acl|dryrun" -4 ADMIN access::dry_run, "user command ..." "Tells whether a user may do this.";
    "acl|genpass" -2 SLOW access::generate_password, "[bits]" "Makes a random password.";
    "acl|getuser" 3 ADMIN access::get_user, "user" "Describes a user.";
    "acl|list" 2 ADMIN access::list, "" "Gives every user as a config line.";
    "acl|load" 2 ADMIN access::load, "" "Reads the ACL file.";
    "acl|log" -2 ADMIN access::log, "[count|RESET]" "Lists recent refusals.";
    "acl|save" 2 ADMIN access::save, "" "Writes the ACL file.";
    "acl|setuser" -3 ADMIN access::set_user, "user [rule ...]" "Creates or changes a user.";
    "acl|users" 2 ADMIN access::users, "" "Names every user.";
    "acl|whoami" 2 SLOW access::who_am_i, "" "Names this connection's user.";
    "acl|help" 2 SLOW introspection::help, "" "Shows this list.";

    "command" -1 CLIENT introspection::info, "" "Describes every command.";
    "command|count" 2 CLIENT introspection::count, "" "Counts the commands.";
    "command|docs" -2 CLIENT introspection::docs, "[command ...]" "Says what commands do.";
    "command|info" -2 CLIENT introspection::info, "[command ...]" "Gives arities and flags.";
    "command|list" -2 CLIENT introspection::list, "[FILTERBY kind value]" "Names the commands.";
    "command|help" 2 CLIENT introspection::help, "" "Shows this list.";
}

impl Command {
    pub fn parent(&self) -> Option<&'static str> {
        Some(self.name.split_once('|')?.0)
    }

    pub fn children(&self) -> impl Iterator<Item = &'static Command> + Clone {
        COMMANDS.iter().filter(|command| command.parent() == Some(self.name))
    }

    pub fn needs_no_auth(&self) -> bool {
        matches!(self.name, "auth" | "hello")
    }

    pub fn suits_subscribers(&self) -> bool {
        self.name == "ping" || self.categories == LISTEN
    }
}

/// Finds commands by the names that clients must use.
pub struct Table(HashMap<Vec<u8>, usize>);

impl Table {
    /// Applies the config file's `rename-command` lines.
    pub fn new(renames: &[Directive]) -> Result<Self, ConfigError> {
        let names =
            COMMANDS.iter().enumerate().map(|(index, command)| (command.name.into(), index));
        let mut names: HashMap<Vec<u8>, usize> = names.collect();
        for line in renames {
            let [old, new] = [0, 1].map(|at| line.words[at].to_ascii_lowercase());
            let index =
                names.remove(&old).ok_or(line.error("No such command in rename-command"))?;
            if !new.is_empty() && names.insert(new, index).is_some() {
                return Err(line.error("Target command name already exists"));
            }
        }
        Ok(Table(names))
    }

    pub fn find(&self, name: &[u8]) -> Option<(usize, &'static Command)> {
        self.0.get(&name.to_ascii_lowercase()).map(|&index| (index, &COMMANDS[index]))
    }

    /// The command or subcommand that `args` call, with its arity checked.
    pub fn resolve(&self, args: Args) -> Result<(usize, &'static Command)> {
        let found = self.find(args[0]).filter(|(_, command)| command.parent().is_none());
        let (mut index, mut command) = found.ok_or_else(|| unknown_command(args))?;
        if let Some(child) = args.get(1).filter(|_| command.children().next().is_some()) {
            let found = self.find(&[command.name.as_bytes(), b"|", child].concat());
            (index, command) = found.ok_or_else(|| {
                let advice = format!("'. Try {} HELP.", command.name.to_uppercase());
                Error::join(&[b"ERR unknown subcommand '", clip(child, 0), advice.as_bytes()])
            })?;
        }
        let count = args.len() as i64;
        let fits = count == command.arity || (command.arity < 0 && count >= -command.arity);
        if fits { Ok((index, command)) } else { Err(Error::arity(command.name)) }
    }
}

pub fn acl_commands() -> Vec<CommandInfo> {
    let info = |command: &Command| CommandInfo {
        name: command.name.into(),
        parent: COMMANDS.iter().position(|other| Some(other.name) == command.parent()),
        categories: command.categories,
        is_always_allowed: command.needs_no_auth(),
    };
    COMMANDS.iter().map(info).collect()
}

fn clip(word: &[u8], echoed_bytes: usize) -> &[u8] {
    &word[..word.len().min(MAX_ECHO_BYTES - echoed_bytes)]
}

fn unknown_command(args: Args) -> Error {
    let mut echo = Vec::new();
    for arg in &args[1..] {
        if echo.len() < MAX_ECHO_BYTES {
            echo.extend([b"'", clip(arg, echo.len()), b"' "].concat());
        }
    }
    let lead: &[u8] = if echo.is_empty() { b"'" } else { b"', with args beginning with: " };
    Error::join(&[b"ERR unknown command '", clip(args[0], 0), lead, &echo])
}
