//! The jobs in flight, and the callbacks that take their findings.

use std::sync::Arc;

use askup_hooks::Case;
use askup_policy::Judge;
use foldhash::HashMap;

use crate::machine::effects::Output;
use crate::machine::{Callback, Finding, Job, JobId, Task};

#[derive(Default)]
pub struct Jobs {
    last_id: u64,
    running: HashMap<JobId, Callback<(JobId, Finding)>>,
}

impl Jobs {
    pub fn start(
        &mut self,
        output: &mut Output,
        (judge, case): (Arc<Judge>, Case),
        task: Task,
        callback: Callback<(JobId, Finding)>,
    ) -> JobId {
        self.last_id += 1;
        let id = JobId(self.last_id);
        self.running.insert(id, callback);
        output.effects.start_jobs.push(Job { id, judge, case, task });
        id
    }

    pub fn cancel(&mut self, output: &mut Output, id: JobId) {
        if self.running.remove(&id).is_some() {
            output.effects.cancel_jobs.push(id);
        }
    }

    /// Returns `None` if the job was cancelled.
    pub fn complete(&mut self, id: JobId) -> Option<Callback<(JobId, Finding)>> {
        self.running.remove(&id)
    }
}
