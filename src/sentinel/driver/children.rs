//! Scripts, as child processes that are never waited for.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::sentinel::machine::{Env, JobId};

/// The exit code reported for a script that could not be started. It is not tried again.
const NOT_STARTED: i32 = 2;

#[derive(Default)]
pub struct Children(Vec<(JobId, Child)>);

impl Children {
    pub fn start(&mut self, env: &mut Env, job: JobId, argv: &[String]) {
        // Joined, so that a bare name means the working directory and not PATH.
        let mut command = Command::new(Path::new(".").join(&argv[0]));
        match command.args(&argv[1..]).stdin(Stdio::null()).spawn() {
            Ok(child) => {
                env.script_started(job, child.id());
                self.0.push((job, child));
            }
            Err(_) => env.script_ended(job, 0, NOT_STARTED),
        }
    }

    pub fn kill(&mut self, job: JobId) {
        if let Some((_, child)) = self.0.iter_mut().find(|(id, _)| *id == job) {
            // It may have just ended by itself.
            let _ = child.kill();
        }
    }

    pub fn reap(&mut self, env: &mut Env) {
        self.0.retain_mut(|(job, child)| {
            let Ok(Some(status)) = child.try_wait() else { return true };
            env.script_ended(*job, status.signal().unwrap_or(0), status.code().unwrap_or(0));
            false
        });
    }
}
