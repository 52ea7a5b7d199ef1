use std::fmt;
use std::path::{Component, Path};

use askup_protocol::{Call, ToolCall};
use askup_text::{truncate, visible};
use serde::Serialize;
use serde_json::Value;

use super::fields::{RawFields, get_command};
use super::reserved;

const COLUMNS: usize = 300;

/// A call on one safe line, to tell it from others. It leaves fields out, so it is no ground for an approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub tool: String,
    /// The command, file, address or question, in at most 300 columns.
    pub text: String,
}

impl Summary {
    pub fn of(call: &Call) -> Self {
        let subject = get_subject(call);
        Self { tool: clip(&call.tool, COLUMNS), text: clip(subject.as_deref().unwrap_or(call.input.as_str()), COLUMNS) }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.tool, self.text)
    }
}

fn get_subject(call: &Call) -> Option<String> {
    let get_text = |key: &str| RawFields::of(&call.input)?.get::<String>(key);
    let format_paths = |paths: &[String]| match paths {
        [] => ".".to_owned(),
        paths => paths.iter().map(|path| make_relative(path, &call.cwd)).collect::<Vec<_>>().join(", "),
    };
    Some(match call.parse().ok()? {
        ToolCall::Shell { command, .. } => command,
        ToolCall::Write { paths } if let Some(content) = get_text("content") => {
            format!("{}  +{}", format_paths(&paths), content.lines().count())
        }
        ToolCall::Read { paths } | ToolCall::Write { paths } | ToolCall::List { paths, pattern: None } => {
            format_paths(&paths)
        }
        ToolCall::Grep { paths, .. } | ToolCall::List { paths, .. } => {
            format!("{} in {}", get_text("pattern")?, format_paths(&paths))
        }
        ToolCall::Fetch { url } => url,
        ToolCall::Agent { subagent_type } => {
            format!("{subagent_type}: {}", get_text("command").or_else(|| get_text("prompt"))?)
        }
        ToolCall::Question => {
            let questions: Value = RawFields::of(&call.input)?.get("questions")?;
            get_first_line(questions.get(0)?.get("question")?.as_str()?)?
        }
        ToolCall::ExitPlan => get_first_line(&get_text("plan")?)?,
        ToolCall::Network(network) => format!("{}:{}", network.host, network.port),
        ToolCall::Merge(merge) => {
            format!("{} into {}  {}", merge.branch, merge.into, reserved::format_diffstat(&merge))
        }
        ToolCall::Budget(budget) => reserved::describe_budget(&budget),
        ToolCall::Skill { name } => name,
        ToolCall::Other { subject, .. } => subject.or_else(|| get_command(call)).or_else(|| get_text("query"))?,
        ToolCall::EnterPlan | ToolCall::Notes | ToolCall::Malformed { .. } => return None,
    })
}

fn get_first_line(text: &str) -> Option<String> {
    text.trim_start_matches(['#', ' ', '\n']).lines().next().map(String::from)
}

/// Returns `path` relative to `cwd`, if it plainly lies below it.
fn make_relative<'a>(path: &'a str, cwd: &Path) -> &'a str {
    let below = Path::new(path).strip_prefix(cwd).ok();
    let below = below.filter(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))));
    below.and_then(Path::to_str).filter(|rest| !rest.is_empty()).unwrap_or(path)
}

/// Safe text of at most `columns`, at a cost that does not grow with `text`.
pub fn clip(text: &str, columns: usize) -> String {
    let start = &text[..text.floor_char_boundary(columns.saturating_mul(16))];
    let mut shown = visible(start).into_owned();
    if start.len() < text.len() {
        shown.push('…');
    }
    truncate(&shown, columns).into_owned()
}
