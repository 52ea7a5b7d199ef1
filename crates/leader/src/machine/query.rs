//! Queries: all that the machine needs from the file system and the process table, as data.
//!
//! The driver may run queries on any thread and complete them in any order. One that does not complete within
//! [`QUERY_TIMEOUT`] fails. To add one, define its type, add a line to `define_queries!`, and run it in the driver.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_policy::{Description, Judge, Verdict};
use askup_protocol::record::{Process, Request};
use askup_protocol::{AgentId, AgentSpec, Available, Context, Digest, GroupId, Layer, Mode, Ruling, Update};

use super::ConnId;

pub const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(pub u64);

/// Ties the type of a query to the type of its output.
pub(super) trait TypedQuery {
    type Output;

    fn into_query(self) -> Query;

    fn extract_output(output: QueryOutput) -> Option<Self::Output>;
}

macro_rules! define_queries {
    ($($name:ident -> $output:ty,)*) => {
        pub enum Query {
            $($name($name),)*
        }

        /// The output of the [`Query`] of the same name.
        pub enum QueryOutput {
            $($name($output),)*
        }

        $(impl TypedQuery for $name {
            type Output = $output;

            fn into_query(self) -> Query {
                Query::$name(self)
            }

            fn extract_output(output: QueryOutput) -> Option<$output> {
                if let QueryOutput::$name(output) = output { Some(output) } else { None }
            }
        })*
    };
}

define_queries! {
    TraceProcess -> Ancestry,
    CheckProcess -> bool,
    Evaluate -> Arc<Evaluation>,
    LoadPolicy -> LoadedPolicy,
    Validate -> (),
    SaveSettings -> (),
    ReadStatus -> ServerStatus,
}

/// Reads the ancestry of the process that opened `conn`. It fails if that process has exited.
pub struct TraceProcess {
    pub conn: ConnId,
    pub pid: u32,
    /// False while there is no supervisor or lease holder to find, so that only the process itself is read.
    pub needs_ancestors: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Ancestry {
    /// The process, then its ancestors, nearest first.
    pub processes: Vec<Process>,
    /// No ancestor that was asked for is missing from `processes`.
    pub is_complete: bool,
    pub shares_pid_namespace: bool,
}

/// Reads whether the process still runs.
pub struct CheckProcess(pub Process);

/// Evaluates a request's call against a snapshot of the policy.
pub struct Evaluate {
    pub request: Arc<Request>,
    pub context: Arc<Context>,
    /// The ancestors that have a grant, with the specifications that hold it and their working directories.
    pub grants: Vec<(AgentId, Arc<AgentSpec>, PathBuf)>,
    /// For a spawn: the spawner's sandbox would confine the child's command.
    pub confines_spawn: bool,
    /// For a spawn: the child's settings, which must load.
    pub spawn_context: Option<Arc<Context>>,
    /// Allow rules to try out.
    pub trial_rules: Option<Arc<[String]>>,
    /// The same call's earlier evaluation, which is the output again if neither context nor snapshot has changed.
    pub previous: Option<Arc<Evaluation>>,
}

/// All that the machine knows about a call.
#[derive(Clone)]
pub struct Evaluation {
    pub context: Arc<Context>,
    /// `None` if the call could not be evaluated. The verdict then asks the person.
    pub judge: Option<Arc<Judge>>,
    /// The query timed out, so a deny rule may cover the call, and nobody may allow it.
    pub has_timed_out: bool,
    pub verdict: Verdict,
    pub digest: Digest,
    /// `None` if the verdict is final, so that the request is never shown.
    pub group: Option<GroupId>,
    /// The ancestors whose own grant covers the call.
    pub covering_grants: Vec<AgentId>,
    pub has_pre_tool_hooks: bool,
    pub has_request_hooks: bool,
    pub plan_transition: Option<PlanTransition>,
    /// Which required field the input lacks, if any.
    pub input_error: Option<String>,
    pub is_allowed_by_trial_rules: bool,
    pub spawn_defaults: Option<Arc<ProjectDefaults>>,
}

impl Evaluation {
    /// Returns an evaluation with only a context, a digest and a verdict.
    pub fn new(context: Arc<Context>, digest: Digest, verdict: Verdict) -> Self {
        Self {
            context,
            judge: None,
            has_timed_out: false,
            verdict,
            digest,
            group: None,
            covering_grants: Vec::new(),
            has_pre_tool_hooks: false,
            has_request_hooks: false,
            plan_transition: None,
            input_error: None,
            is_allowed_by_trial_rules: false,
            spawn_defaults: None,
        }
    }

    /// Returns whether a deny or ask description must be checked before the call may be allowed.
    pub fn needs_screening(&self) -> bool {
        self.verdict.descriptions.iter().any(|description| description.rule.ruling != Ruling::Allow)
    }

    /// Returns whether the policy allows the call, with no hook or description left to check.
    pub fn is_final_allow(&self) -> bool {
        self.verdict.ruling == Ruling::Allow && !self.needs_screening() && !self.has_pre_tool_hooks
    }

    /// Returns the allow descriptions, or else the deny and ask descriptions.
    pub fn list_descriptions(&self, is_allow: bool) -> Vec<Description> {
        let descriptions = self.verdict.descriptions.iter();
        descriptions.filter(|description| (description.rule.ruling == Ruling::Allow) == is_allow).cloned().collect()
    }
}

/// The change of mode that an allow for a call leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanTransition {
    Enter,
    Exit,
}

/// Loads the snapshot of the policy for a context.
pub struct LoadPolicy(pub Arc<Context>);

#[derive(Clone)]
pub struct LoadedPolicy {
    pub judge: Arc<Judge>,
    /// The root of the main checkout of the project that the context's first level works in.
    pub project: PathBuf,
    /// False if there is no classifier, or while its circuit breaker is open.
    pub is_classifier_available: bool,
}

/// What the settings of an agent's directory say about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProjectDefaults {
    pub project: PathBuf,
    pub mode: Mode,
    pub available: Available,
}

impl From<LoadedPolicy> for ProjectDefaults {
    fn from(LoadedPolicy { judge, project, .. }: LoadedPolicy) -> Self {
        Self { project, mode: judge.mode(), available: judge.available() }
    }
}

/// Fails unless all of these can be understood.
#[derive(Default)]
pub struct Validate {
    pub layers: Vec<Arc<Layer>>,
    /// Their layers and grants.
    pub agents: Vec<Arc<AgentSpec>>,
    pub allow_rules: Arc<[String]>,
}

/// Validates the updates, and writes those whose destination is a file, all or none. Each has its project's directory.
pub struct SaveSettings(pub Vec<(PathBuf, Update)>);

pub struct ReadStatus;

#[derive(Clone, Debug, Default)]
pub struct ServerStatus {
    pub pid: u32,
    pub sync_count: u64,
    pub exits_when_idle: bool,
    pub secret_variables: Vec<String>,
}
