//! Claude Code's tool calls as askup's, and askup's decisions as Claude Code's. Its hooks use the same shapes.

use std::path::{Path, PathBuf};

use askup_client::{Call, Decision, Fields, Input, ToolCheck, UNSANDBOXED_FIELD, command_line};
use askup_terms::{SKILL_EFFECTS_FIELD, ToolKind};
use serde_json::{Value, json};

use crate::Error;
use crate::json::Json;

/// Where a call is made. Only a hook's input says so.
#[derive(Clone, Debug)]
pub struct CallLocation {
    pub cwd: PathBuf,
    pub subagent: Option<String>,
    /// Where Claude Code has the model draft its plan, while it is planning.
    plans: Option<PathBuf>,
    is_guess: bool,
}

impl CallLocation {
    pub fn from_hook_input(hook_input: &Value) -> Result<Self, Error> {
        let transcript = hook_input.path("transcript_path").ok().filter(|_| hook_input["permission_mode"] == "plan");
        Ok(Self {
            cwd: hook_input.path("cwd")?,
            subagent: hook_input["agent_id"].as_str().map(|id| hook_input["agent_type"].as_str().unwrap_or(id).into()),
            // The transcript is CONFIG/projects/PROJECT/SESSION.jsonl.
            plans: transcript.and_then(|path| Some(path.ancestors().nth(3)?.join("plans"))),
            is_guess: false,
        })
    }

    /// For a call that no hook announced.
    pub fn guess_from_directory(dir: &Path) -> Self {
        Self { cwd: dir.into(), subagent: None, plans: None, is_guess: true }
    }

    fn is_plan(&self, path: &Path) -> bool {
        self.plans.as_deref().is_some_and(|plans| path.parent() == Some(plans))
            && path.extension().is_some_and(|extension| extension == "md")
            && !path.is_symlink()
    }
}

/// One use of a tool, as Claude Code gave it.
#[derive(Clone, Debug)]
pub struct ToolUse {
    pub tool: String,
    pub input: Input,
}

impl ToolUse {
    pub fn kind(&self) -> ToolKind {
        ToolKind::from_name(&self.tool)
    }

    /// Returns the fields, and none if the input repeats a key.
    pub fn parse_fields(&self) -> Fields {
        self.input.fields().unwrap_or_default()
    }

    /// `Monitor` can also watch a WebSocket, and then has no command.
    fn runs_shell(&self) -> bool {
        self.kind() == ToolKind::Shell && self.input.text("command").is_some()
    }

    /// The keys that askup's call leaves out: they change nothing of what runs, and would split a group.
    fn hidden_keys(&self) -> &'static [&'static str] {
        if self.runs_shell() { &["timeout", "timeout_ms"] } else { &[] }
    }

    pub fn call(&self, location: &CallLocation) -> Call {
        let writes_plan = || self.input.text("file_path").is_some_and(|file| location.is_plan(file.as_ref()));
        let (tool, input) = match self.kind() {
            ToolKind::Shell if self.runs_shell() => {
                let (mut fields, hidden_keys) = (self.parse_fields(), self.hidden_keys());
                fields.retain(|key, value| *value != false && !hidden_keys.contains(&key.as_str()));
                ("Bash", fields.into())
            }
            // A plan can be proposed only from this file, which is the agent's own notes.
            ToolKind::Write if location.plans.is_some() && writes_plan() => ("TodoWrite", self.input.clone()),
            _ => (self.tool.as_str(), self.input.clone()),
        };
        let doubt = if location.is_guess {
            Some("Claude Code did not say which directory this call is made in")
        } else {
            let is_remote = get_isolation(tool, &input).is_some_and(|isolation| isolation == "remote");
            is_remote.then_some("askup would not see the calls of a remote agent")
        };
        Call { check: doubt.map(|doubt| ToolCheck::Ask(doubt.into())), ..Call::new(tool, input, &location.cwd) }
    }

    /// Claude Code's form of the decision.
    pub fn reply(&self, decision: &Decision, is_sandboxed: bool) -> Value {
        let refuse = |message: &str| json!({ "behavior": "deny", "message": message, "interrupt": decision.stop });
        if !decision.is_allow() {
            // A deny with no words is malformed.
            return refuse(Some(decision.explanation()).filter(|words| !words.is_empty()).unwrap_or("Denied."));
        }
        match self.allowed_input(decision, is_sandboxed) {
            Ok(None) => json!({ "behavior": "allow" }),
            Ok(Some(input)) => json!({ "behavior": "allow", "updatedInput": input }),
            Err(why) => refuse(&format!("askup did not run this call: {why}.")),
        }
    }

    /// Whether a decision's message goes into the input, as the answer to a question.
    pub fn takes_message(&self) -> bool {
        self.kind() == ToolKind::Question
    }

    /// What is to run, if that is not what Claude Code has.
    fn allowed_input(&self, decision: &Decision, is_sandboxed: bool) -> Result<Option<Fields>, String> {
        if decision.updated_input.is_none() && !self.takes_message() && !self.runs_shell() {
            return Ok(None);
        }
        let edited =
            decision.updated_input.as_ref().map(Input::fields).transpose().map_err(|error| error.to_string())?;
        let original = self.parse_fields();
        let mut input = edited.unwrap_or_else(|| original.clone());
        for key in self.hidden_keys() {
            if let Some(value) = original.get(*key) {
                input.entry(*key).or_insert_with(|| value.clone());
            }
        }
        if let Some(answer) = decision.message.as_ref().filter(|_| self.takes_message()) {
            let questions = input.get("questions").and_then(Value::as_array).into_iter().flatten();
            let answers = questions.filter_map(|question| Some((question["question"].as_str()?.into(), json!(answer))));
            let answers = Fields::from_iter(answers);
            input.entry("answers").or_insert(answers.into());
        }
        if is_sandboxed && self.runs_shell() && input.get(UNSANDBOXED_FIELD) == Some(&Value::Bool(true)) {
            let command = input.get("command").and_then(Value::as_str).ok_or("its input has no command")?;
            input.insert(
                "command".into(),
                command_line(&["askup", "exec", "--outside", "--shell", "--", command]).into(),
            );
        }
        match input {
            _ if input == original => Ok(None),
            // Claude Code would take this as "no change", and run the original.
            _ if input.is_empty() => Err("its edited input is empty".into()),
            _ => Ok(Some(input)),
        }
    }
}

/// Returns where a sub-agent would work, if not in its parent's directory.
fn get_isolation(tool: &str, input: &Input) -> Option<String> {
    (ToolKind::from_name(tool) == ToolKind::Agent).then(|| input.text("isolation"))?
}

/// Marks a `Skill` call as doing more than loading text, so that it needs a rule or an answer.
pub fn mark_skill_effects(call: Call) -> Call {
    let mut fields = call.input.fields().unwrap_or_default();
    fields.insert(SKILL_EFFECTS_FIELD.into(), true.into());
    Call { input: fields.into(), ..call }
}

/// Refuses a call that would create one of Claude Code's own worktrees, or that is made in one. Rules that are anchored at
/// `agent_directory` would miss the copies of its files there. A sub-agent's definition or a workflow can also create one.
pub fn refuse_nested_worktree(call: Call, agent_directory: &Path) -> Call {
    let creates_worktree = call.tool == "EnterWorktree"
        || get_isolation(&call.tool, &call.input).is_some_and(|isolation| isolation == "worktree");
    let is_nested_worktree = |directory: &Path| {
        directory.parent().is_some_and(|parent| parent.ends_with(".claude/worktrees"))
            && !agent_directory.canonicalize().is_ok_and(|agent_directory| agent_directory.starts_with(directory))
    };
    if !creates_worktree && !call.cwd.ancestors().any(is_nested_worktree) {
        return call;
    }
    let reason =
        "askup's rules do not cover Claude Code's own worktrees; work in the current directory, without isolation";
    call.with_check(ToolCheck::Refuse(reason.into()))
}
