//! The JSON that hooks read and print, which is Claude Code's.

use std::path::PathBuf;

use askup_terms::{Destination, Input, Mode, Ruling, Update};
use askup_text::excerpt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Case, EXCERPT, Opinion};

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    PreToolUse,
    Request,
    Denied { reason: &'a str },
}

impl Event<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::PreToolUse => "PreToolUse",
            Self::Request => "PermissionRequest",
            Self::Denied { .. } => "PermissionDenied",
        }
    }
}

#[derive(Serialize)]
struct Payload<'a> {
    session_id: &'a str,
    /// Scripts expect a file that they can open. askup keeps none.
    transcript_path: &'a str,
    cwd: &'a str,
    permission_mode: Mode,
    hook_event_name: &'a str,
    tool_name: &'a str,
    tool_input: &'a Input,
    tool_use_id: &'a str,
    agent: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    permission_suggestions: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

/// One line of JSON.
pub(crate) fn payload(case: &Case, event: Event<'_>) -> Result<String, String> {
    let suggest = |rule: &String| json!({"type": "addRules", "rules": [Rule::split(rule)], "behavior": "allow", "destination": "localSettings"});
    let (permission_suggestions, reason) = match event {
        Event::PreToolUse => (None, None),
        Event::Request => (Some(case.suggestions.iter().map(suggest).collect()), None),
        Event::Denied { reason } => (None, Some(reason)),
    };
    let payload = Payload {
        session_id: &case.agent,
        transcript_path: "/dev/null",
        cwd: &case.call.cwd.to_string_lossy(),
        permission_mode: case.mode,
        hook_event_name: event.name(),
        tool_name: &case.call.tool,
        tool_input: &case.call.input,
        tool_use_id: &case.ticket,
        agent: &case.agent,
        permission_suggestions,
        reason,
    };
    serde_json::to_string(&payload).map(|json| json + "\n").map_err(|error| format!("was not run: {error}"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    hook_specific_output: Option<Specific>,
    #[serde(rename = "continue")]
    go_on: Option<bool>,
    stop_reason: Option<String>,
    decision: Option<Value>,
    reason: Option<String>,
    behavior: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specific {
    hook_event_name: String,
    decision: Option<Decision>,
    permission_decision: Option<Value>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Box<RawValue>>,
    retry: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Decision {
    behavior: String,
    updated_input: Option<Box<RawValue>>,
    updated_permissions: Option<Vec<Change>>,
    message: Option<String>,
    interrupt: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Change {
    AddRules { rules: Vec<Rule>, behavior: Ruling, destination: Destination },
    RemoveRules { rules: Vec<Rule>, behavior: Ruling, destination: Destination },
    AddDirectories { directories: Vec<PathBuf>, destination: Destination },
    SetMode { mode: Mode },
}

impl From<Change> for Update {
    fn from(change: Change) -> Self {
        let join = |rules: Vec<Rule>| rules.into_iter().map(Rule::join).collect();
        match change {
            Change::AddRules { rules, behavior, destination } => {
                Self::AddRules { ruling: behavior, rules: join(rules), to: destination }
            }
            Change::RemoveRules { rules, behavior, destination } => {
                Self::RemoveRules { ruling: behavior, rules: join(rules), from: destination }
            }
            Change::AddDirectories { directories, destination } => {
                Self::AddDirectories { directories, to: destination }
            }
            Change::SetMode { mode } => Self::SetMode(mode),
        }
    }
}

/// Unknown keys are refused: a misspelt `ruleContent` would otherwise widen the rule to the whole tool.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    tool_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule_content: Option<String>,
}

impl Rule {
    fn split(rule: &str) -> Self {
        let parts = rule.strip_suffix(')').and_then(|rule| rule.split_once('('));
        let unescape = |content: &str| {
            let parts = content.split(r"\\").map(|part| part.replace(r"\(", "(").replace(r"\)", ")"));
            parts.collect::<Vec<_>>().join(r"\")
        };
        Self {
            tool_name: parts.map_or(rule, |(tool, _)| tool).to_owned(),
            rule_content: parts.map(|(_, content)| unescape(content)),
        }
    }

    fn join(self) -> String {
        let Some(content) = self.rule_content else { return self.tool_name };
        format!("{}({})", self.tool_name, content.replace('\\', r"\\").replace('(', r"\(").replace(')', r"\)"))
    }
}

/// `None` for empty output.
fn parse(output: &[u8], event: Event<'_>) -> Result<Option<Output>, String> {
    let text = str::from_utf8(output).map_err(|_| "printed something that is not UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    if !text.starts_with('{') {
        return Err(format!("printed something that is not a JSON object: {}", excerpt(text, EXCERPT)));
    }
    let output: Output = serde_json::from_str(text)
        .map_err(|error| format!("printed JSON that askup cannot use: {}", excerpt(&error.to_string(), EXCERPT)))?;
    match &output.hook_specific_output {
        Some(specific) if specific.hook_event_name != event.name() => {
            Err(format!("answered for {}, not for {}", excerpt(&specific.hook_event_name, 40), event.name()))
        }
        _ => Ok(Some(output)),
    }
}

/// Reads the output of a `PermissionRequest` hook.
pub(crate) fn opinion(output: &[u8]) -> Result<Option<Opinion>, String> {
    let Some(output) = parse(output, Event::Request)? else { return Ok(None) };
    let deny = |message, interrupt| Ok(Some(create_deny(message, interrupt)));
    if output.go_on == Some(false) {
        return deny(output.stop_reason, true);
    }
    let specific = output.hook_specific_output;
    let misplaced = output.decision.is_some()
        || output.behavior.is_some()
        || specific.as_ref().is_some_and(|specific| specific.permission_decision.is_some());
    match specific.and_then(|specific| specific.decision) {
        None if misplaced => Err("printed a decision that is not under hookSpecificOutput.decision".into()),
        None => Ok(None),
        Some(decision) => match decision.behavior.as_str() {
            "deny" => deny(decision.message, decision.interrupt.unwrap_or(false)),
            "allow" => {
                let input = parse_updated_input(decision.updated_input.as_deref())?;
                let updates = decision.updated_permissions.into_iter().flatten().map(Update::from).collect();
                Ok(Some(Opinion::Allow { input, updates }))
            }
            "ask" => Ok(None),
            other => Err(format!("printed the behavior \"{}\", which is neither allow nor deny", excerpt(other, 40))),
        },
    }
}

pub(crate) fn create_deny(message: Option<String>, interrupt: bool) -> Opinion {
    let message = message.filter(|message| !message.trim().is_empty());
    Opinion::Deny { message: message.unwrap_or_else(|| "A hook denied this call.".into()), interrupt }
}

fn parse_updated_input(input: Option<&RawValue>) -> Result<Option<Input>, String> {
    let input = input.map(|input| input.get().parse::<Input>()).transpose();
    input.map_err(|error| format!("printed an unusable updatedInput: {}", excerpt(&error.to_string(), EXCERPT)))
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PreToolReply {
    Silent,
    /// The text follows the hook's name.
    Ask(String),
    Opinion(Opinion),
}

/// Reads the output of a `PreToolUse` hook. As in Claude Code, output with no JSON object in it is only a log.
pub(crate) fn parse_pre_tool_output(output: &[u8]) -> Result<PreToolReply, String> {
    let parsed = if output.contains(&b'{') { parse(output, Event::PreToolUse)? } else { None };
    let Some(output) = parsed else { return Ok(PreToolReply::Silent) };
    if output.go_on == Some(false) {
        return Ok(PreToolReply::Opinion(create_deny(output.stop_reason, true)));
    }
    let (decision, reason, input) = match output.hook_specific_output {
        Some(specific) if specific.decision.is_some() => {
            return Err("printed a decision that is not a permissionDecision".into());
        }
        Some(specific) => (specific.permission_decision, specific.permission_decision_reason, specific.updated_input),
        None => (None, None, None),
    };
    // `decision` and `reason` at the top level are the earlier form of the contract.
    if output.decision.as_ref().is_some_and(|decision| decision == "block") {
        return Ok(PreToolReply::Opinion(create_deny(output.reason, false)));
    }
    let (decision, reason) = (decision.or(output.decision), reason.or(output.reason));
    let input = parse_updated_input(input.as_deref());
    Ok(match decision.as_ref().map(|decision| decision.as_str().unwrap_or_default()) {
        Some("deny" | "block") => PreToolReply::Opinion(create_deny(reason, false)),
        Some("allow" | "approve") => PreToolReply::Opinion(Opinion::Allow { input: input?, updates: Vec::new() }),
        Some("ask") => {
            PreToolReply::Ask(format!("asks: {}", excerpt(reason.as_deref().unwrap_or("no reason given"), EXCERPT)))
        }
        Some(other) => {
            return Err(format!("printed the decision \"{}\", which is not allow, deny or ask", excerpt(other, 40)));
        }
        None if output.behavior.is_some() => return Err("printed a decision that is not a permissionDecision".into()),
        None if input?.is_some() => PreToolReply::Ask("edited the input without allowing it".into()),
        None => PreToolReply::Silent,
    })
}

/// Reads the output of a `PermissionDenied` hook.
pub(crate) fn retry(output: &[u8]) -> Result<bool, String> {
    let output = parse(output, Event::Denied { reason: "" })?;
    Ok(output.and_then(|output| output.hook_specific_output?.retry).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wrapped(decision: &str) -> String {
        format!(r#"{{"hookSpecificOutput":{{"hookEventName":"PermissionRequest","decision":{decision}}}}}"#)
    }

    #[test]
    fn an_allow_brings_its_input_and_updates() {
        let output = wrapped(
            r#"{"behavior":"allow","updatedInput":{"command":"touch b"},"updatedPermissions":[
            {"type":"addRules","rules":[{"toolName":"Bash","ruleContent":"f(x)"},{"toolName":"Read"}],"behavior":"allow","destination":"session"},
            {"type":"setMode","mode":"acceptEdits","destination":"session"}]}"#,
        );
        let rules = vec![r"Bash(f\(x\))".into(), "Read".into()];
        let updates = vec![
            Update::AddRules { ruling: Ruling::Allow, rules, to: Destination::Session },
            Update::SetMode(Mode::AcceptEdits),
        ];
        let want = Opinion::Allow { input: Some(Input::shell("touch b")), updates };
        assert_eq!(opinion(format!("\u{feff}{output}\r\n").as_bytes()), Ok(Some(want)));
    }

    #[test]
    fn what_is_doubtful_is_no_allow() {
        let allow = wrapped(r#"{"behavior":"allow"}"#);
        for (output, why) in [
            (format!("checking\n{allow}"), "not a JSON object"),
            (format!("{allow}{allow}"), "trailing characters"),
            (allow.replace("PermissionRequest", "PreToolUse"), "answered for PreToolUse"),
            (r#"{"behavior":"allow"}"#.into(), "not under hookSpecificOutput"),
            (wrapped(r#"{"behavior":"Allow"}"#), "neither allow nor deny"),
            (wrapped(r#"{"behavior":"deny","behavior":"allow"}"#), "duplicate field"),
            (wrapped(r#"{"behavior":"allow","updatedInput":"ls"}"#), "must be a JSON object"),
            (wrapped(r#"{"behavior":"allow","updatedInput":{"a":1,"a":2}}"#), "appears twice"),
            (wrapped(r#"{"behavior":"allow","updatedPermissions":[{"type":"replaceRules"}]}"#), "replaceRules"),
        ] {
            let error = opinion(output.as_bytes()).unwrap_err();
            assert!(error.contains(why), "{output}: {error}");
        }
    }

    #[test]
    fn pre_tool_output_follows_both_forms_of_contract() {
        let both =
            br#"{"decision":"block","hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"allow"}}"#;
        assert_eq!(parse_pre_tool_output(both), Ok(PreToolReply::Opinion(create_deny(None, false))));
        let wrap = |fields: &str| format!(r#"{{"hookSpecificOutput":{{"hookEventName":"PreToolUse",{fields}}}}}"#);
        let parse = |output: &str| parse_pre_tool_output(output.as_bytes());
        let deny = Ok(PreToolReply::Opinion(Opinion::deny("no")));
        assert_eq!(parse(&wrap(r#""permissionDecision":"deny","permissionDecisionReason":"no""#)), deny);
        assert_eq!(parse(r#"{"decision":"block","reason":"no"}"#), deny);
        assert_eq!(parse(&wrap(r#""permissionDecision":"allow""#)), Ok(PreToolReply::Opinion(Opinion::allow())));
        assert_eq!(parse("checked\n"), Ok(PreToolReply::Silent));
        assert!(matches!(parse(&wrap(r#""updatedInput":{}"#)), Ok(PreToolReply::Ask(_))));
        for output in
            [&wrap(r#""permissionDecision":"Deny""#), "checking\n{\"decision\":\"block\"}", r#"{"behavior":"deny"}"#]
        {
            assert!(parse(output).is_err(), "{output}");
        }
    }

    #[test]
    fn stopping_the_agent_is_a_deny() {
        let want = Opinion::Deny { message: "enough".into(), interrupt: true };
        assert_eq!(opinion(br#"{"continue":false,"stopReason":"enough"}"#), Ok(Some(want)));
    }

    proptest! {
        #[test]
        fn a_rule_survives_the_round_trip(content in r"[a()\\* ]{0,12}") {
            let rule = Rule { tool_name: "Bash".into(), rule_content: Some(content.clone()) };
            prop_assert_eq!(Rule::split(&rule.join()).rule_content, Some(content));
        }

        #[test]
        fn a_damaged_deny_never_allows(at in any::<prop::sample::Index>(), cut in 0..8usize, noise in any::<[u8; 2]>()) {
            let mut output = wrapped(r#"{"behavior":"deny","message":"allow"}"#).into_bytes();
            let at = at.index(output.len());
            output.splice(at..output.len().min(at + cut), noise);
            let allowed = matches!(opinion(&output), Ok(Some(Opinion::Allow { .. })));
            prop_assert!(!allowed);
        }
    }
}
