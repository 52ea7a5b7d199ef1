//! Requests and agents for tests.

use std::sync::Arc;

use askup_protocol::{
    AgentId, AgentInfo, AgentSpec, AgentState, Call, Digest, GroupId, Launch, Mode, Part, Pending, Ruling, RunId,
    Ticket, Timestamp,
};
use serde_json::Value;

pub fn call(number: u64, agent: &str, tool: &str, input: Value) -> Pending {
    let call = Call::new(tool, input.into(), "/srv/shop");
    Pending {
        ticket: Ticket::local(number),
        id: format!("r{number}"),
        agent: agent.into(),
        agent_id: None,
        subagent: None,
        run: None,
        dir: call.cwd.clone(),
        digest: Digest::of(&call),
        group: GroupId::of(tool, call.input.as_str().as_bytes()),
        call,
        reason: "no rule allows it".into(),
        parts: Vec::new(),
        suggestions: Vec::new(),
        person_only: false,
        host_access: Default::default(),
        holder: None,
        notes: Vec::new(),
        posted_at: Timestamp(number * 1000),
        deadline: None,
        host: None,
    }
}

/// A command whose last `&&` part needs permission, with a rule on offer for that part's first two words.
pub fn shell(number: u64, agent: &str, command: &str) -> Pending {
    let start = command.rfind("&& ").map_or(0, |at| at + 3);
    let prefix: Vec<_> = command[start..].split(' ').take(2).collect();
    Pending {
        parts: vec![Part { span: start..command.len(), ruling: Ruling::Ask, reason: "no rule allows it".into() }],
        suggestions: vec![format!("Bash({}:*)", prefix.join(" "))],
        ..call(number, agent, "Bash", serde_json::json!({ "command": command }))
    }
}

pub fn agent(number: u64, name: &str, parent: Option<u64>, state: AgentState) -> Arc<AgentInfo> {
    let spec = AgentSpec::new(name, Launch::Command(Vec::new()), "/srv/shop");
    Arc::new(AgentInfo {
        parent: parent.map(AgentId::local),
        mode: if parent.is_some() { Mode::Bubble } else { Mode::Default },
        state,
        ..AgentInfo::new(AgentId::local(number), RunId::local(1), &spec)
    })
}

/// A diff of the one file `path`.
pub fn create_diff(path: &str, patch: &str) -> askup_worktree::Diff {
    let count_lines = |prefix| {
        patch.lines().skip_while(|line| !line.starts_with("@@")).filter(|line| line.starts_with(prefix)).count() as u64
    };
    let (insertions, deletions) = (count_lines('+'), count_lines('-'));
    let files =
        vec![askup_worktree::FileChange { path: path.into(), old_path: None, insertions, deletions, is_binary: false }];
    askup_worktree::Diff {
        diffstat: askup_worktree::Diffstat { files },
        patch: Some(patch.into()),
        tree: "1234".into(),
    }
}

/// A `Network`, a `Budget`, a command that leaves the sandbox, and two overlapping `Merge` requests.
pub fn create_boundary_requests() -> [Pending; 5] {
    let merge = |number, branch: &str| {
        let input = serde_json::json!({
            "branch": branch, "commit": "9f2c41d07be35a86c0d1e4f7a2b9835c6d0e1f47", "into": "main", "files": ["a.rs"],
            "summary": "Fixed the total.", "verify": { "command": "cargo test", "passed": true },
            "diffstat": [{ "path": "a.rs", "insertions": 3, "deletions": 1 }],
        });
        call(number, "fix", "Merge", input)
    };
    let budget = serde_json::json!({ "scope": "run", "unit": "usd", "spent": 5.1, "limit": 5.0 });
    let host_access = askup_protocol::HostAccess { whole_line: true, ..Default::default() };
    [
        call(1, "a", "Network", serde_json::json!({ "host": "db.test", "port": 5432, "privateAddress": true })),
        call(2, "a", "Budget", budget),
        Pending { host_access, ..shell(3, "a", "git push") },
        merge(4, "askup/one"),
        merge(5, "askup/two"),
    ]
}

/// What the card of each of the first four [`create_boundary_requests`] says in every front end.
pub const BOUNDARY_CARD_TEXTS: [&[&str]; 4] = [
    &["Connect to db.test, port 5432", "private network"],
    &["run has spent $5.10 of $5.00", "Denying stops the agent"],
    &["The whole line will run outside the sandbox"],
    &["verify passed: cargo test", "a.rs  +3 −1", "Fixed the total.", "askup/two also waits"],
];
