//! The layout of every stored type, in every format.
//!
//! Nothing that a released format has may be changed, removed or reordered; `fixtures/state-v*` hold each format to
//! that. A new field gets `[since N]`, where `N` is the next unreleased format, and a new variant gets an unused tag.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use askup_protocol::record::*;
use askup_protocol::*;

use super::layout::{Reader, Stored, Writer, define_layouts};

// Records. `Record::Posted`, `Request`, `Context`, `Level` and `Scope` refer to shared values, and are in `codec`.
define_layouts! {
    enum Record {
        1 Noted { ticket: Ticket, at: Timestamp, text: String, model_call: Option<ModelCall> },
        2 Routed(route: Route),
        3 Decided { ticket: Ticket, client: ClientId, seq: u64, digest: Digest, decision: Arc<Decision>, at: Timestamp },
        4 Withdrawn { ticket: Ticket, at: Timestamp, why: String },
        5 Replied { client: ClientId, seq: u64, reply: Reply },
        6 Delivered(replies: Vec<(ClientId, u64)>),
        7 Started { at: Timestamp, options: Arc<LeaderOptions> },
        8 Reserved { below: u64 },
        9 Run(run: Arc<Run>),
        10 Agent(agent: Arc<Agent>),
        11 Standing { of: Address, standing: Standing, at: Timestamp },
        12 SessionRules { of: Session, layer: Arc<Layer>, at: Timestamp },
        13 Sent { to: Address, message: Message },
        14 Denial(denial: Arc<Denial>),
        15 Dropped(keys: Vec<Key>),
        16 Tallied { agent: AgentId, tally: Tally },
        17 Progress { agent: AgentId, progress: Progress, earlier_usage: Usage },
        18 Budget { scope: BudgetScope, status: BudgetStatus },
        19 Lease(lease: Arc<Lease>),
        20 Claimed { to: Address, number: u64, client: ClientId },
        ; transient Self::Posted { .. }
    }
    enum Key {
        0 Options,
        1 Reserved,
        2 Run(run: RunId),
        3 Agent(agent: AgentId),
        4 Standing(address: Address),
        5 SessionRules(session: Session),
        6 Message(number: u64),
        7 Denial(ticket: Ticket),
        8 Pending(ticket: Ticket),
        9 Route(ticket: Ticket),
        10 Reply(client: ClientId, seq: u64),
        11 Tally(agent: AgentId),
        12 Progress(agent: AgentId),
        13 Budget(scope: BudgetScope),
        14 Lease(ticket: Ticket),
        15 Claim(number: u64),
    }
    enum Address { 0 Agent(agent: AgentId), 1 Guest(name: String) }
    enum Session { 0 Run(run: RunId), 1 Guests(directory: PathBuf) }
    struct Message { number: u64, from: String, text: String, at: Timestamp, interrupt: bool [since 2] }
}

// Requests and decisions.
define_layouts! {
    struct Call { tool: String, input: Input, cwd: PathBuf, check: Option<ToolCheck> }
    enum ToolCheck { 0 Refuse(reason: String), 1 Ask(reason: String) }
    struct Asker {
        name: String, agent: Option<AgentId>, run: Option<RunId>, dir: PathBuf, coordinator: bool, headless: bool,
    }
    struct Route { ticket: Ticket, at: Timestamp, holder: Option<(AgentId, String)>, opened: bool, why: String }
    struct ModelCall { stage: String, model: String, usage: Usage, millis: u64 }
    struct Decision {
        behavior: Behavior, by: Decider, reason: String, updated_input: Option<Input>, message: Option<String>,
        stop: bool, mode: Option<Mode>, saved: Vec<String>, spawned: Option<AgentId>, host_access: HostAccess [since 2],
        lease: Option<Ticket> [since 2],
    }
    struct HostAccess { commands: Vec<HostCommand>, hosts: Vec<NetworkHost>, whole_line: bool }
    struct HostCommand { text: String, span: Range<usize>, arguments: Vec<Argument>, directories: Vec<PathBuf> }
    enum Argument { 0 Literal(text: String), 1 Computed(prefix: String), 2 ComputedList }
    struct NetworkHost { host: String, port: u16 }
    struct Lease {
        ticket: Ticket, client: ClientId, seq: u64, agent: Option<AgentId>, process: Option<Process>,
        limits: Vec<(String, u32)>, enclosing: Vec<Ticket>, until_exit: bool, is_held: bool,
    }
    enum Behavior { 0 Allow, 1 Deny }
    enum Decider { 0 Policy, 1 Hook, 2 Classifier, 3 Agent, 4 Person, 5 Timeout }
    struct Denial {
        ticket: Ticket, agent: String, agent_id: Option<AgentId>, run: Option<RunId>, call: Call, by: Decider,
        reason: String, at: Timestamp, overruled: bool,
    }
}

// Replies to operations that must not be carried out twice. No other reply is stored.
define_layouts! {
    enum Reply {
        0 Done,
        5 Outcome(outcome: Outcome),
        9 Mode(report: ModeReport),
        11 Run { run: RunId, agents: Vec<AgentId> },
        ; transient _
    }
    struct Outcome {
        won: Vec<Ticket>, lost: Vec<(Ticket, Loss)>, saved: Vec<String>, also_settled: u64, warnings: Vec<String>,
    }
    enum Loss {
        0 Decided { behavior: Behavior, by: Decider, reason: String },
        1 Withdrawn,
        2 NotPending,
        3 NotPermitted(reason: String),
    }
    struct ModeReport { mode: Mode, available: Available, set_aside: Vec<String> }
    struct Available { bypass: bool, auto: bool }
}

// Policy.
define_layouts! {
    enum Mode { 0 Default, 1 AcceptEdits, 2 Plan, 3 BypassPermissions, 4 DontAsk, 5 Auto, 6 Bubble }
    enum Ruling { 0 Allow, 1 Ask, 2 Deny }
    enum Role { 0 Judge, 1 Limit }
    enum Source {
        0 PolicySettings, 1 UserSettings, 2 ProjectSettings, 3 LocalSettings, 4 FlagSettings, 5 CliArg, 6 Command,
        7 Session,
    }
    struct RuleSet { allow: Vec<String>, ask: Vec<String>, deny: Vec<String> }
    struct Layer {
        source: Source, origin: String, rules: RuleSet, directories: Vec<PathBuf>, tools: Option<Vec<String>>,
        protected: Vec<PathBuf> [since 2], concurrency: BTreeMap<String, u32> [since 2],
    }
    struct LeaderOptions { settings: Vec<PathBuf>, layers: Vec<Arc<Layer>>, mode: Option<Mode>, allow_bypass: bool }
    struct Standing { mode: Option<Mode>, before_plan: Option<Mode>, denials_in_a_row: u32, denials_in_all: u32 }
}

// Runs and agents.
define_layouts! {
    struct Process { pid: u32, start_ticks: u64 }
    struct Run { id: RunId, spec: RunSpec, scheduler: Option<Process>, started_at: Timestamp }
    struct RunSpec {
        name: String, parallel: Option<u32>, settings: Vec<PathBuf>, layers: Vec<Arc<Layer>>, mode: Option<Mode>,
        allow_bypass: bool, request_timeout: Option<Duration>, budget: Budget [since 2],
    }
    struct Agent {
        id: AgentId, run: RunId, parent: Option<AgentId>, spawned: bool, spec: Arc<AgentSpec>, state: AgentState,
        owner: ClientId, owner_process: Option<Process>, attached: bool, pid: Option<u32>, restarts: u32, tally: Tally,
        started_at: Option<Timestamp>, ended_at: Option<Timestamp>, exit: Option<Exit>,
        worktree: Option<PathBuf> [since 2], was_resumed: bool [since 2],
    }
    struct AgentSpec {
        name: String, parent: Option<String>, launch: Launch, agent_type: Option<String>, prompt: Option<String>,
        dir: PathBuf, mode: Option<Mode>, layers: Vec<Arc<Layer>>, may_approve: Vec<String>, coordinator: bool,
        headless: bool, sandbox: bool, budget: Budget [since 2],
    }
    enum Launch { 0 Command(arguments: Vec<String>), 1 Vendor { kind: String, command: Vec<String> }, 2 InProcess }
    enum AgentState { 0 Queued, 1 Running, 2 Stopping, 3 Done, 4 Failed, 5 Stopped, 6 Skipped, 7 Lost }
    struct Exit { state: AgentState, code: Option<i32>, detail: Option<String>, output: String, usage: Option<Usage> }
    struct Usage { input_tokens: u64, output_tokens: u64, cached_tokens: u64, cost_micros: Option<u64> }
    struct Progress {
        activity: Option<Activity>, last_activity_at: Option<Timestamp>, usage: Option<Usage>,
        conversation_id: Option<String>, branch: Option<String>, sandbox_refusals: Vec<SandboxRefusal>,
    }
    enum Activity {
        0 SettingUp, 1 Working, 2 Call { tool: String, summary: String }, 3 Stalled { cause: StallCause, detail: String },
        4 Verifying, 5 Merging, 6 Idle,
    }
    enum StallCause { 0 Retrying, 1 RateLimited, 2 SignedOut }
    enum SandboxRefusal { 0 Path(path: String), 1 Host(host: String) }
    struct Budget { max_tokens: Option<u64>, max_cost_micros: Option<u64> }
    struct BudgetStatus { limit: Budget, spent_tokens: u64, spent_cost_micros: u64 }
    enum BudgetScope { 0 Agent(agent: AgentId), 1 Run(run: RunId) }
    struct Tally { allowed: u64, denied: u64, forwarded: u64 }
}
