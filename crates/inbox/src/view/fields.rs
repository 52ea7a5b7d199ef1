use std::collections::BTreeMap;
use std::sync::Arc;

use askup_protocol::{Call, Input, InputError, Pending, ToolKind};
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

/// An input's fields, each still as the worker wrote it, so that no number is rounded on the way to the screen or back.
#[derive(Default)]
pub(super) struct RawFields<'a>(pub BTreeMap<String, &'a RawValue>);

impl<'a> RawFields<'a> {
    pub fn of(input: &'a Input) -> Option<Self> {
        serde_json::from_str(input.as_str()).ok().map(Self)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    /// Removes a field, but only if it has the expected type. What is left has not been shown.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.get(key).inspect(|_| _ = self.0.remove(key))
    }

    /// The same input with one field set.
    pub fn with(self, key: &str, value: &impl serde::Serialize) -> Result<Input, InputError> {
        let value = to_raw_value(value)?;
        let mut fields: BTreeMap<_, &RawValue> = self.0;
        fields.insert(key.into(), &value);
        serde_json::to_string(&fields)?.parse()
    }
}

/// Whether the `command` of `call` is a command line. The policy does not parse PowerShell, so it has no kind.
pub(super) fn is_shell(call: &Call) -> bool {
    call.kind() == ToolKind::Shell || call.tool == "PowerShell"
}

pub(super) fn get_command(call: &Call) -> Option<String> {
    RawFields::of(&call.input).filter(|_| is_shell(call))?.get("command")
}

/// Whether `description` is only the worker's claim about `call`. For other tools it may be what the call is about.
pub(super) fn has_claim(call: &Call) -> bool {
    is_shell(call) || call.kind() == ToolKind::Agent
}

/// Keeps the `requests` to which a new input for `model` applies: those whose input differs at most in its claim. The
/// other members of a group name their own directories in theirs. Returns a safe sentence that names those.
pub fn retain_same_input(requests: &mut Vec<Arc<Pending>>, model: &Call) -> Option<String> {
    fn get_effective_fields(call: &Call) -> Option<Vec<(String, &str)>> {
        let fields = RawFields::of(&call.input)?.0.into_iter().map(|(name, value)| (name, value.get()));
        Some(fields.filter(|(name, _)| name != "description" || !has_claim(call)).collect())
    }
    let expected = get_effective_fields(model);
    let excluded: Vec<_> = requests.extract_if(.., |request| get_effective_fields(&request.call) != expected).collect();
    let agents: Vec<&str> = excluded.iter().map(|request| request.agent.as_str()).collect();
    (!excluded.is_empty()).then(|| {
        let (included, agents) = (super::count(requests.len(), "request"), super::clip(&agents.join(", "), 200));
        format!("This answers {included}. Those of {agents} name other paths, and go on waiting.")
    })
}

/// A call's input as a person edits it: a shell call's command, or else the JSON.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Editable {
    /// As the worker sent it, not made safe.
    pub text: String,
    pub json: bool,
}

impl Editable {
    pub fn of(call: &Call) -> Self {
        let fields = RawFields::of(&call.input);
        match get_command(call) {
            Some(text) => Self { text, json: false },
            None => {
                let pretty = fields.and_then(|fields| serde_json::to_string_pretty(&fields.0).ok());
                Self { text: pretty.unwrap_or_else(|| call.input.to_string()), json: true }
            }
        }
    }

    /// The input that `call` has once its editable text is replaced by `edited`.
    pub fn apply(call: &Call, edited: &str) -> Result<Input, InputError> {
        match RawFields::of(&call.input) {
            Some(fields) if !Self::of(call).json => fields.with("command", &edited),
            _ => edited.parse(),
        }
    }
}
