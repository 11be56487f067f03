//! Scripts that have run past `busy-reply-threshold`, as other threads see them. Confined scripts
//! run side by side, so there may be several.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::vm::Dialect;
use crate::resp::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    OnlyRead,
    Written,
    Killed,
}

pub struct BusyScript {
    pub dialect: Dialect,
    pub name: Vec<u8>,
    pub command: Vec<Vec<u8>>,
    pub started: Instant,
    pub is_replay: bool,
    /// A kill and a first write race for this.
    pub progress: Mutex<Progress>,
}

#[derive(Default)]
pub struct BusyScripts(Mutex<Vec<Arc<BusyScript>>>);

/// What other clients are told meanwhile.
pub fn refusal(dialect: Dialect) -> Error {
    let killer = if dialect == Dialect::Eval { "SCRIPT" } else { "FUNCTION" };
    format!(
        "BUSY Redis is busy running a script. You can only call {killer} KILL or SHUTDOWN NOSAVE."
    )
    .into()
}

impl BusyScript {
    fn kill(&self, dialect: Dialect) -> Result<()> {
        let mut progress = self.progress.lock();
        if self.is_replay {
            return Err(Error::new(
                "UNKILLABLE The busy script was sent by a master instance in the context of \
                 replication and cannot be killed.",
            ));
        }
        if *progress == Progress::Written {
            return Err(Error::new(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. \
                 You can either wait the script termination or kill the server in a hard way \
                 using the SHUTDOWN NOSAVE command.",
            ));
        }
        if self.dialect != dialect {
            return Err(refusal(self.dialect));
        }
        *progress = Progress::Killed;
        Ok(())
    }
}

impl BusyScripts {
    pub fn add(&self, script: &Arc<BusyScript>) {
        self.0.lock().push(Arc::clone(script));
    }

    pub fn remove(&self, script: &Arc<BusyScript>) {
        self.0.lock().retain(|other| !Arc::ptr_eq(other, script));
    }

    pub fn oldest(&self) -> Option<Arc<BusyScript>> {
        self.0.lock().first().cloned()
    }

    /// Kills all that it may, and succeeds if there was one.
    pub fn kill(&self, dialect: Dialect) -> Result<()> {
        let outcome = self.0.lock().iter().map(|script| script.kill(dialect)).reduce(Result::or);
        outcome.unwrap_or(Err(Error::new("NOTBUSY No scripts in execution right now.")))
    }
}
