//! Answers queries with the real policy, no files, and a made-up process table.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use askup_hooks::Runner;
use askup_leader::evaluation::{evaluate, to_settings_fault, validate};
use askup_leader::machine::query::{Ancestry, Evaluation, LoadedPolicy, Query, QueryOutput, ServerStatus};
use askup_policy::{NoFiles, Store};
use askup_protocol::record::Process;
use askup_protocol::{Context, Fault, Layer};

pub struct Environment {
    store: Rc<Store>,
    pub has_request_hooks: bool,
    pub has_pre_tool_hooks: bool,
    pub exited_pids: HashSet<u32>,
    /// Stands for a settings file that all agents read.
    pub settings: Option<Arc<Layer>>,
}

impl Environment {
    pub fn new(store: Rc<Store>) -> Self {
        Self { store, has_request_hooks: false, has_pre_tool_hooks: false, exited_pids: HashSet::new(), settings: None }
    }

    fn load_policy(&self, context: &Context) -> Result<LoadedPolicy, Fault> {
        let mut context = context.clone();
        for level in &mut context.levels {
            Arc::make_mut(&mut level.scope).layers.extend(self.settings.clone());
        }
        let judge = self.store.judge(&context).map_err(to_settings_fault)?;
        Ok(LoadedPolicy { judge, project: "/".into(), is_classifier_available: true })
    }

    pub fn run_query(&self, query: &Query) -> Result<QueryOutput, Fault> {
        Ok(match query {
            // Every client is a process of its own, with no parent.
            Query::TraceProcess(query) => {
                let processes = vec![Process { pid: query.pid, start_ticks: 1 }];
                QueryOutput::TraceProcess(Ancestry { processes, is_complete: true, shares_pid_namespace: true })
            }
            Query::CheckProcess(query) => QueryOutput::CheckProcess(!self.exited_pids.contains(&query.0.pid)),
            Query::Evaluate(query) => {
                let judge = self.load_policy(&query.context)?.judge;
                let evaluation = Arc::unwrap_or_clone(evaluate(query, &judge, None, &Runner::default(), &NoFiles)?);
                let Self { has_request_hooks, has_pre_tool_hooks, .. } = *self;
                QueryOutput::Evaluate(Arc::new(Evaluation { has_request_hooks, has_pre_tool_hooks, ..evaluation }))
            }
            Query::LoadPolicy(query) => QueryOutput::LoadPolicy(self.load_policy(&query.0)?),
            Query::Validate(query) => QueryOutput::Validate(validate(query)?),
            Query::SaveSettings(_) => QueryOutput::SaveSettings(()),
            Query::ReadStatus(_) => QueryOutput::ReadStatus(ServerStatus::default()),
        })
    }
}
