//! What a server says about itself in INFO.

use super::Ms;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Master,
    Replica,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Master => "master",
            Role::Replica => "slave",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    pub run_id: String,
    pub role: Option<Role>,
    pub replicas: Vec<(String, u16)>,
    pub master_host: String,
    pub master_port: u16,
    pub is_link_up: bool,
    /// Zero while the link is up, negative if it never was.
    pub link_down_ms: Ms,
    pub priority: i64,
    pub offset: u64,
    pub is_announced: bool,
}

impl Report {
    pub fn parse(info: &str) -> Report {
        let field =
            |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let number = |name: &str| field(name).and_then(|value| value.parse::<i64>().ok());
        Report {
            run_id: field("run_id").unwrap_or_default().into(),
            role: [Role::Master, Role::Replica]
                .into_iter()
                .find(|role| field("role") == Some(role.name())),
            replicas: info.lines().filter_map(parse_replica).collect(),
            master_host: field("master_host").unwrap_or_default().into(),
            master_port: field("master_port").and_then(|port| port.parse().ok()).unwrap_or(0),
            is_link_up: field("master_link_status") == Some("up"),
            link_down_ms: number("master_link_down_since_seconds")
                .map_or(0, |seconds| seconds.saturating_mul(1000)),
            priority: number("slave_priority").unwrap_or(100),
            offset: number("slave_repl_offset").map_or(0, |offset| offset.max(0) as u64),
            is_announced: number("replica_announced") != Some(0),
        }
    }
}

/// Reads `slave0:ip=10.0.0.2,port=6379,…`.
fn parse_replica(line: &str) -> Option<(String, u16)> {
    let (index, fields) = line.strip_prefix("slave")?.split_once(':')?;
    index.parse::<u32>().ok()?;
    let field = |name| fields.split(',').find_map(|field: &str| field.strip_prefix(name));
    Some((field("ip=")?.into(), field("port=")?.parse().ok()?))
}
