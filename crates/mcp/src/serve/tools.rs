//! The tools and their arguments. The comments on the fields are what the model reads.

use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Value, json};

macro_rules! tools {
    ($($variant:ident($arguments:ty) = $name:literal: $description:literal,)*) => {
        pub enum Tool {
            $($variant($arguments),)*
        }

        impl Tool {
            pub fn list() -> Vec<Value> {
                vec![$(json!({ "name": $name, "description": $description, "inputSchema": schema::<$arguments>() }),)*]
            }

            /// The call that these params of `tools/call` make, or `None` if there is no such tool.
            pub fn read(params: &Value) -> Option<serde_json::Result<Self>> {
                let nothing = json!({});
                let arguments = params.get("arguments").filter(|given| !given.is_null()).unwrap_or(&nothing);
                match params["name"].as_str()? {
                    $($name => Some(Deserialize::deserialize(arguments).map(Self::$variant)),)*
                    _ => None,
                }
            }
        }
    };
}

tools! {
    Spawn(Box<Spawn>) = "spawn": "Start a child agent: a command, or a coding agent with a prompt. It returns once the child \
        has started. A child is allowed nothing that you would not be, and ends when you do.",
    List(Nothing) = "list": "List the agents below you with their states, current calls and spending, and show your own grant.",
    Wait(Wait) = "wait": "Wait until your children have ended, a request is held for you, or a message comes. It gives \
        the children's states and final output, the held requests and the messages.",
    Send(Send) = "send": "Send a message to an agent of your run, or to the person. A coding agent below you that has \
        ended is resumed with its conversation, so use this to ask for one more change.",
    Receive(Nothing) = "receive": "Take your unread messages, without waiting.",
    Requests(Requests) = "requests": "List the waiting permission requests of the agents below you.",
    Approve(Answer) = "approve": "Allow waiting requests, many at once. You can allow only what your grant covers.",
    Deny(Answer) = "deny": "Deny waiting requests of any agents below you, many at once. Say why in the message.",
    PassUp(Answer) = "pass_up": "Hand requests that you hold to the agent above you, or to the person.",
    Stop(Stop) = "stop": "End an agent below you, and all below it.",
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spawn {
    /// A new name, of letters, digits, `-`, `_` and `.`.
    pub name: String,
    /// The program and its arguments; no shell reads them. Leave it out if you give a kind.
    #[serde(default)]
    pub command: Vec<String>,
    /// The coding agent to run: claude, codex, gemini, opencode or acp. It needs a prompt.
    pub kind: Option<String>,
    /// The task. The child sees nothing else of your conversation.
    pub prompt: Option<String>,
    /// The coding agent's model.
    pub model: Option<String>,
    /// The working directory. The default is yours.
    pub cwd: Option<PathBuf>,
    /// bubble (the default: your mode and rules), default, acceptEdits, plan or dontAsk.
    pub mode: Option<String>,
    /// Rules for what it may do unasked, such as `Bash(cargo test:*)`.
    #[serde(default)]
    pub allow: Vec<String>,
    /// Rules for what a person must approve.
    #[serde(default)]
    pub ask: Vec<String>,
    /// Rules for what it must not do, such as `Edit(src/**)`.
    #[serde(default)]
    pub deny: Vec<String>,
    /// Rules for what it may approve for children of its own, within your grant.
    #[serde(default)]
    pub may_approve: Vec<String>,
    /// Run it in a sandbox. The default is true for a coding agent.
    pub sandbox: Option<bool>,
    /// Gives it a git worktree and a branch of its own, made from your last commit.
    #[serde(default)]
    pub worktree: bool,
    /// Gives it a worktree, and makes its finished work a request to merge into your branch.
    #[serde(default)]
    pub merge: bool,
    /// Pause it after this many input and output tokens, until more are granted. Its spending counts against yours.
    pub max_tokens: Option<NonZeroU64>,
    /// The same in US dollars, if its vendor reports a cost.
    pub max_cost_usd: Option<f64>,
    /// End it after this many seconds.
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// The names of the agents to wait for. The default is all your children, each one's output given only once.
    #[serde(default)]
    pub agents: Vec<String>,
    /// Return after this many seconds at the latest. The default is 50.
    pub timeout_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Send {
    /// An agent's name, or `person`.
    pub to: String,
    pub text: String,
    /// First end the current call and turn of a coding agent below you.
    #[serde(default)]
    pub interrupt: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    /// Show only these, with their input uncut.
    #[serde(default)]
    pub tickets: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// The requests' tickets. Give this, a group or an agent.
    #[serde(default)]
    pub tickets: Vec<String>,
    /// Every request of this group, which all make the same call.
    pub group: Option<String>,
    /// Every request of the agent with this name, including any that you have not seen.
    pub agent: Option<String>,
    /// Words for the agents that asked. pass_up takes none.
    pub message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The agent's name.
    pub agent: String,
}

/// A schema in the plain form that every vendor's API takes: each property has one type.
fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.meta_schema = None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let properties = schema.ensure_object().entry("properties").or_insert(json!({}));
    for property in properties.as_object_mut().into_iter().flat_map(|properties| properties.values_mut()) {
        if let Some(first) = property["type"].get(0).cloned() {
            property["type"] = first;
        }
    }
    schema.into()
}
