//! The queue of notification and client-reconfig scripts.
//!
//! A script that exits with 1 or dies of a signal is tried again after a delay that doubles.

use super::{Env, Level, Ms, Output};

const MAX_QUEUED: usize = 256;
const MAX_RUNNING: usize = 16;
const MAX_ATTEMPTS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobId(u64);

#[derive(Clone, Copy)]
pub enum JobState {
    Scheduled { at: Ms },
    Running { since: Ms, pid: u32, is_killed: bool },
}

pub struct Job {
    id: JobId,
    pub argv: Vec<String>,
    pub attempts: u32,
    pub state: JobState,
}

impl Job {
    fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running { .. })
    }
}

#[derive(Default)]
pub struct Scripts {
    pub jobs: Vec<Job>,
    last_id: u64,
}

impl Scripts {
    pub fn running(&self) -> usize {
        self.jobs.iter().filter(|job| job.is_running()).count()
    }
}

impl Env {
    pub(super) fn queue_script(&mut self, path: &str, args: impl IntoIterator<Item = String>) {
        if path.is_empty() {
            return;
        }
        let Scripts { jobs, last_id } = &mut self.scripts;
        if jobs.len() >= MAX_QUEUED
            && let Some(oldest) = jobs.iter().position(|job| !job.is_running())
        {
            jobs.remove(oldest);
        }
        *last_id += 1;
        let argv = [path.into()].into_iter().chain(args).collect();
        let state = JobState::Scheduled { at: self.now };
        jobs.push(Job { id: JobId(*last_id), argv, attempts: 0, state });
    }

    pub(super) fn run_scripts(&mut self) {
        let mut running = self.scripts.running();
        for job in &mut self.scripts.jobs {
            match &mut job.state {
                JobState::Scheduled { at } if *at <= self.now && running < MAX_RUNNING => {
                    job.state = JobState::Running { since: self.now, pid: 0, is_killed: false };
                    job.attempts += 1;
                    running += 1;
                    self.outputs.push(Output::RunScript(job.id, job.argv.clone()));
                }
                JobState::Running { since, pid, is_killed: is_killed @ false }
                    if self.now - *since > self.timing.script_max_runtime =>
                {
                    *is_killed = true;
                    let (kind, detail) = ("-script-timeout", format!("{} {pid}", job.argv[0]));
                    self.outputs.push(Output::Event { level: Level::Warning, kind, detail });
                    self.outputs.push(Output::KillScript(job.id));
                }
                _ => {}
            }
        }
    }

    pub fn script_started(&mut self, id: JobId, process: u32) {
        let job = self.scripts.jobs.iter_mut().find(|job| job.id == id);
        if let Some(Job { state: JobState::Running { pid, .. }, .. }) = job {
            *pid = process;
        }
    }

    /// `signal` is zero if the script exited by itself.
    pub fn script_ended(&mut self, id: JobId, signal: i32, code: i32) {
        let Some(index) = self.scripts.jobs.iter().position(|job| job.id == id) else { return };
        let job = &mut self.scripts.jobs[index];
        if (signal != 0 || code == 1) && job.attempts < MAX_ATTEMPTS {
            let delay = self.timing.script_retry_delay.saturating_mul(1 << (job.attempts - 1));
            job.state = JobState::Scheduled { at: self.now.saturating_add(delay) };
            return;
        }
        let job = self.scripts.jobs.remove(index);
        if signal != 0 || code != 0 {
            self.emit(Level::Warning, "-script-error", format!("{} {signal} {code}", job.argv[0]));
        }
    }
}
