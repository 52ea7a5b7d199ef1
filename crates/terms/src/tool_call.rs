//! The typed form of a [`Call`].

use crate::input::RawFields;
use crate::{BudgetCall, Call, InputError, MergeCall, NetworkCall, ToolKind, get_subject_field, normalize_tool_name};

/// The input field by which a `Bash` call asks to run on the host instead of in the agent's sandbox.
pub const UNSANDBOXED_FIELD: &str = "dangerouslyDisableSandbox";
/// The input field by which an adapter marks a `Skill` call that does more than load text.
pub const SKILL_EFFECTS_FIELD: &str = "has_effects";

/// The input fields in which tools name a file.
const PATH_FIELDS: [&str; 4] = ["file_path", "notebook_path", "filePath", "path"];

/// The fields of a call that determine its verdict. Bulk data, such as the content of a `Write`, stays in the
/// [`Call`]'s input and is not copied.
///
/// Paths are as the input gives them: relative to the call's directory, or absolute.
///
/// ```
/// use askup_terms::{Call, ToolCall};
///
/// let tool_call = Call::shell("ls", "/p").parse()?;
/// assert_eq!(tool_call, ToolCall::Shell { command: "ls".into(), unsandboxed: false });
/// # Ok::<(), askup_terms::InputError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCall {
    /// `unsandboxed` is true if the whole line runs on the host even when the agent has a sandbox.
    Shell {
        command: String,
        unsandboxed: bool,
    },
    Read {
        paths: Vec<String>,
    },
    Write {
        paths: Vec<String>,
    },
    /// Empty `paths` stand for the call's directory.
    Grep {
        paths: Vec<String>,
        glob: Option<String>,
        file_type: Option<String>,
        prints_content: bool,
    },
    /// Empty `paths` stand for the call's directory.
    List {
        paths: Vec<String>,
        pattern: Option<String>,
    },
    Fetch {
        url: String,
    },
    Agent {
        subagent_type: String,
    },
    Question,
    ExitPlan,
    EnterPlan,
    Notes,
    Skill {
        name: String,
    },
    Network(NetworkCall),
    Merge(Box<MergeCall>),
    Budget(BudgetCall),
    /// An MCP tool, a custom tool, or a built-in tool with no variant. `subject` is the value of its
    /// [subject field](get_subject_field).
    Other {
        subject: Option<String>,
        paths: Vec<String>,
    },
    /// The input is a JSON object, but lacks a field that tools of this `kind` require.
    Malformed {
        kind: ToolKind,
        reason: String,
    },
}

impl Call {
    /// Parses the input. Fails in the same cases as [`Input::fields`](crate::Input::fields).
    pub fn parse(&self) -> Result<ToolCall, InputError> {
        let fields = self.input.parse_raw_fields()?;
        let tool = normalize_tool_name(&self.tool);
        let kind = match ToolKind::from_name(tool) {
            // `Monitor` can also watch a WebSocket, and then has no command.
            ToolKind::Shell if tool != "Bash" && !fields.contains("command") => ToolKind::Other,
            ToolKind::Skill if fields.contains(SKILL_EFFECTS_FIELD) => ToolKind::Other,
            // Arguments become part of the skill's text, in which `@path` reads a file.
            ToolKind::Skill if fields.get_string("args").is_some_and(|args| args.contains('@')) => ToolKind::Other,
            kind => kind,
        };
        let parser = Parser { call: self, tool, fields };
        Ok(parser.parse(kind).unwrap_or_else(|reason| ToolCall::Malformed { kind, reason }))
    }

    /// Returns the kind of the call's tool, without parsing the input.
    pub fn kind(&self) -> ToolKind {
        ToolKind::from_name(&self.tool)
    }
}

impl ToolCall {
    pub fn kind(&self) -> ToolKind {
        match self {
            Self::Shell { .. } => ToolKind::Shell,
            Self::Read { .. } => ToolKind::Read,
            Self::Write { .. } => ToolKind::Write,
            Self::Grep { .. } => ToolKind::Grep,
            Self::List { .. } => ToolKind::List,
            Self::Fetch { .. } => ToolKind::Fetch,
            Self::Agent { .. } => ToolKind::Agent,
            Self::Question => ToolKind::Question,
            Self::ExitPlan => ToolKind::ExitPlan,
            Self::EnterPlan => ToolKind::EnterPlan,
            Self::Notes => ToolKind::Notes,
            Self::Skill { .. } => ToolKind::Skill,
            Self::Network(_) => ToolKind::Network,
            Self::Merge(_) => ToolKind::Merge,
            Self::Budget(_) => ToolKind::Budget,
            Self::Other { .. } => ToolKind::Other,
            Self::Malformed { kind, .. } => *kind,
        }
    }

    /// Returns the command line of a shell call.
    pub fn command(&self) -> Option<&str> {
        if let Self::Shell { command, .. } = self { Some(command) } else { None }
    }
}

struct Parser<'a> {
    call: &'a Call,
    tool: &'a str,
    fields: RawFields<'a>,
}

impl Parser<'_> {
    fn parse(&self, kind: ToolKind) -> Result<ToolCall, String> {
        let fields = &self.fields;
        Ok(match kind {
            ToolKind::Shell => ToolCall::Shell {
                command: self.require_string("command")?,
                unsandboxed: !matches!(fields.get_json(UNSANDBOXED_FIELD), None | Some("null" | "false")),
            },
            ToolKind::Read => ToolCall::Read { paths: self.require_paths()? },
            ToolKind::Write => ToolCall::Write { paths: self.require_paths()? },
            ToolKind::Grep => ToolCall::Grep {
                paths: self.parse_paths()?,
                glob: fields.get_string("glob"),
                file_type: fields.get_string("type"),
                prints_content: !matches!(
                    fields.get_string("output_mode").as_deref(),
                    None | Some("files_with_matches" | "count")
                ),
            },
            ToolKind::List => ToolCall::List { paths: self.parse_paths()?, pattern: fields.get_string("pattern") },
            ToolKind::Fetch => ToolCall::Fetch { url: self.require_string("url")? },
            ToolKind::Agent => {
                ToolCall::Agent { subagent_type: self.get_subject().unwrap_or_else(|| "general-purpose".into()) }
            }
            ToolKind::Question => ToolCall::Question,
            ToolKind::ExitPlan => ToolCall::ExitPlan,
            ToolKind::EnterPlan => ToolCall::EnterPlan,
            ToolKind::Notes => ToolCall::Notes,
            ToolKind::Skill => {
                ToolCall::Skill { name: self.get_subject().map_or_else(|| self.require_string("skill"), Ok)? }
            }
            ToolKind::Network => ToolCall::Network(self.deserialize()?),
            ToolKind::Merge => ToolCall::Merge(self.deserialize()?),
            ToolKind::Budget => ToolCall::Budget(self.deserialize()?),
            ToolKind::Other => ToolCall::Other {
                subject: self.get_subject(),
                paths: PATH_FIELDS.iter().filter_map(|key| fields.get_string(key)).collect(),
            },
        })
    }

    fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_str(self.call.input.as_str())
            .map_err(|error| format!("the input of {} is invalid: {error}", self.tool))
    }

    fn get_subject(&self) -> Option<String> {
        let value = self.fields.get_string(get_subject_field(self.tool)?)?;
        Some(if self.tool == "Skill" { value.trim().trim_start_matches('/') } else { value.trim() }.to_owned())
    }

    fn require_string(&self, key: &str) -> Result<String, String> {
        self.fields.get_string(key).ok_or_else(|| format!("the input of {} needs the string field `{key}`", self.tool))
    }

    fn parse_paths(&self) -> Result<Vec<String>, String> {
        let keys = PATH_FIELDS.into_iter().filter(|key| self.fields.get_json(key).is_some_and(|json| json != "null"));
        keys.map(|key| self.require_string(key)).collect()
    }

    fn require_paths(&self) -> Result<Vec<String>, String> {
        let paths = self.parse_paths()?;
        if paths.is_empty() { self.require_string("file_path").map(|path| vec![path]) } else { Ok(paths) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Input;

    /// Builds the input as the wire does, with no validation.
    fn parse(tool: &str, json: &str) -> Result<ToolCall, InputError> {
        Call::new(tool, serde_json::from_str::<Input>(json).unwrap(), "/p").parse()
    }

    #[test]
    fn rejects_same_inputs_as_fields() {
        for json in [
            r#"{"file_path":"a","file\u005fpath":"b"}"#,
            r#"{"file_path":"a","edits":[{"b":1,"b":2}]}"#,
            r#"{"file_path":"a","content":"x\uD800"}"#,
            r#"{"file_path":"a","content":"\ud83d \ude00"}"#,
            r#"{"file_path":"a","content":"\\\ude00"}"#,
            r#"{"file_path":"a","size":1e999}"#,
            "[1]",
        ] {
            assert!(parse("Write", json).is_err(), "{json}");
            assert!(serde_json::from_str::<Input>(json).unwrap().fields().is_err(), "{json}");
        }
        let expected = ToolCall::Write { paths: vec!["a\n".into()] };
        assert_eq!(parse("Write", r#"{"file_path":"a\n","content":"\ud83d\ude00"}"#).unwrap(), expected);
    }

    #[test]
    fn missing_or_mistyped_field_is_malformed() {
        for (tool, json) in [("Bash", r#"{"command":["ls"]}"#), ("Read", "{}"), ("Network", r#"{"host":"a"}"#)] {
            assert!(matches!(parse(tool, json), Ok(ToolCall::Malformed { .. })), "{tool} {json}");
        }
    }

    #[test]
    fn skill_whose_arguments_mention_a_file_is_not_plain_text() {
        let get_kind = |json| parse("Skill", json).unwrap().kind();
        assert_eq!(get_kind(r#"{"skill":"review","args":"src"}"#), ToolKind::Skill);
        assert_eq!(get_kind(r#"{"skill":"review","args":"\u0040.env"}"#), ToolKind::Other);
    }

    #[test]
    fn reserved_calls_round_trip() {
        let network = NetworkCall { host: "a.test".into(), port: 443, private_address: false, settled: None };
        assert_eq!(network.to_call("/p").input.as_str(), r#"{"host":"a.test","port":443}"#);
        assert_eq!(network.to_call("/p").parse().unwrap(), ToolCall::Network(network));
        let merge = MergeCall { files: vec!["a".into()], summary: Some("b".into()), ..MergeCall::default() };
        assert_eq!(merge.to_call("/p").parse().unwrap(), ToolCall::Merge(merge.into()));
    }
}
