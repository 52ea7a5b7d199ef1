//! Renders an agent's events as readable text. The text is not yet safe for a terminal.

use askup_protocol::{AgentEvent, Behavior, TurnOutcome};
use askup_terms::Fields;
use askup_text::{conceal, excerpt};

const SUMMARY_COLUMNS: usize = 200;
const MAX_RESULT_LINES: usize = 20;
/// The input fields that identify a call, in order of preference.
const SUMMARY_FIELDS: [&str; 7] = ["command", "file_path", "url", "pattern", "query", "path", "description"];

/// Returns the lines that `askup logs` prints for `event`, which may be none.
pub fn render_event(event: &AgentEvent) -> String {
    match event {
        AgentEvent::UserMessage { from, text } => prefix_lines(&format!("< {from}: "), "<   ", text.lines()),
        AgentEvent::Verdict { behavior, reason, .. } => {
            let verdict = if *behavior == Behavior::Allow { "allowed" } else { "denied" };
            format!("  {verdict}: {}\n", excerpt(&conceal(reason), SUMMARY_COLUMNS))
        }
        AgentEvent::ToolResult { output, is_error, .. } => {
            let prefix = if *is_error { "  ! " } else { "  | " };
            let omitted_count = output.lines().count().saturating_sub(MAX_RESULT_LINES);
            let note = (omitted_count > 0).then(|| format!("({omitted_count} more lines)"));
            prefix_lines(prefix, prefix, conceal(output).lines().take(MAX_RESULT_LINES).chain(note.as_deref()))
        }
        _ => render_event_briefly(event),
    }
}

/// Returns the lines that a launcher prints for `event`. It omits results, and the verdicts that the leader reports.
pub(crate) fn render_event_briefly(event: &AgentEvent) -> String {
    match event {
        AgentEvent::UserMessage { text, .. } => format!("< {}\n", excerpt(text, SUMMARY_COLUMNS)),
        AgentEvent::Text { text } => prefix_lines("", "", text.lines()),
        AgentEvent::ToolCall { tool, input, .. } => format!("> {tool} {}\n", summarize_input(input)),
        AgentEvent::Stall { cause, detail } => format!("askup: {cause}: {}\n", excerpt(detail, SUMMARY_COLUMNS)),
        AgentEvent::TurnEnd { outcome: TurnOutcome::Interrupted, .. } => "askup: interrupted\n".into(),
        AgentEvent::TurnEnd { error: Some(error), .. } => format!("askup: the turn failed: {error}\n"),
        AgentEvent::Output { text, .. } => text.clone(),
        _ => String::new(),
    }
}

/// Returns a call's command, path or URL on one line, with secrets concealed.
pub(crate) fn summarize_input(input: &Fields) -> String {
    let text = SUMMARY_FIELDS.iter().find_map(|field| input.get(*field)?.as_str().map(String::from));
    excerpt(&conceal(&text.unwrap_or_else(|| serde_json::Value::from(input.clone()).to_string())), SUMMARY_COLUMNS)
}

fn prefix_lines<'a>(first_prefix: &str, prefix: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let prefixes = std::iter::once(first_prefix).chain(std::iter::repeat(prefix));
    prefixes.zip(lines).flat_map(|(prefix, line)| [prefix, line, "\n"]).collect()
}
