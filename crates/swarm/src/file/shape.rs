//! The shape of a swarm file. The published JSON Schema is generated from these types.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use askup_terms::Mode;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

/// A smaller `max_memory` is a number whose unit was left out.
const MIN_MEMORY_BYTES: u64 = 1 << 20;

pub(super) type Texts = Vec<Spanned<String>>;

/// A swarm: agents, and the rules that they share. Paths are relative to this file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "askup swarm file")]
pub(super) struct File {
    /// At most this many agents at once. A parent that waits holds no slot.
    pub parallel: Option<NonZeroU32>,
    /// A settings file for all agents of this swarm.
    #[schemars(with = "Option<String>")]
    pub settings: Option<Spanned<PathBuf>>,
    /// A directory to copy for each run. Agents then work in the copy, and `cwd` is relative to it.
    #[schemars(with = "Option<String>")]
    pub scratch: Option<Spanned<PathBuf>>,
    /// When `askup run` has no terminal, a request that has waited this long is denied.
    pub unattended_timeout: Option<Time>,
    /// A further settings file, which applies only when `askup run` has no terminal.
    #[schemars(with = "Option<String>")]
    pub unattended_settings: Option<Spanned<PathBuf>>,
    /// The input and output tokens that the whole run may use before the person is asked for more.
    pub max_tokens: Option<NonZeroU64>,
    /// The same in US dollars, for vendors that report a cost.
    #[schemars(with = "Option<f64>")]
    pub max_cost_usd: Option<Spanned<f64>>,
    /// For each rule, how many matching calls may run at once, over all agents.
    #[schemars(with = "BTreeMap<String, NonZeroU32>")]
    pub concurrency: BTreeMap<Spanned<String>, NonZeroU32>,
    pub permissions: Permissions,
    #[schemars(with = "Vec<Agent>")]
    pub agent: Vec<Spanned<Agent>>,
}

/// Rules for all agents of this swarm.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Permissions {
    /// Rules for calls that need no approval.
    #[schemars(with = "Vec<String>")]
    pub allow: Texts,
    /// Rules for calls that always go to a person.
    #[schemars(with = "Vec<String>")]
    pub ask: Texts,
    /// Rules for calls that are refused.
    #[schemars(with = "Vec<String>")]
    pub deny: Texts,
}

/// One agent, or several that are alike.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Agent {
    /// Letters, digits, `-`, `_` and `.`.
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// The program and its arguments, or one line for `sh`. With `kind`, it replaces the vendor's program.
    #[schemars(with = "Option<Words>")]
    pub command: Option<Spanned<Words>>,
    /// The vendor whose agent to run.
    #[schemars(with = "Option<Kind>")]
    pub kind: Option<Spanned<Kind>>,
    /// The agent's task. A plain command finds it in `$ASKUP_PROMPT`.
    pub prompt: Option<String>,
    /// A Markdown file that holds the prompt. Its front matter can add rules and restrict tools.
    #[schemars(with = "Option<String>")]
    pub prompt_file: Option<Spanned<PathBuf>>,
    /// The model of a vendor's agent.
    pub model: Option<String>,
    /// More arguments for a vendor's program.
    #[serde(default)]
    pub args: Vec<String>,
    /// Starts this many, named `NAME-1`, `NAME-2` and so on.
    #[schemars(with = "Option<NonZeroU32>")]
    pub count: Option<Spanned<NonZeroU32>>,
    /// Starts one for each line of this file. The line replaces `{item}`, and is in `$ASKUP_ITEM`.
    #[schemars(with = "Option<String>")]
    pub each: Option<Spanned<PathBuf>>,
    /// The working directory. The default is this file's directory.
    #[schemars(with = "Option<String>")]
    pub cwd: Option<Spanned<PathBuf>>,
    /// More environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Gives it a git worktree and a branch of its own.
    #[schemars(with = "Option<bool>")]
    pub worktree: Option<Spanned<bool>>,
    /// The revision that its worktree starts from. The default is `HEAD`.
    #[schemars(with = "Option<String>")]
    pub base: Option<Spanned<String>>,
    /// A shell command that runs in a new worktree, before the agent.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Spanned<String>>,
    /// A shell command that must pass before its branch is merged.
    #[schemars(with = "Option<String>")]
    pub verify: Option<Spanned<String>>,
    /// Its finished work becomes a `Merge` request, and the run waits for the outcome. This implies `worktree`.
    #[serde(default)]
    pub merge: bool,
    /// How its branch is added to the target: `merge` (the default), `rebase` or `squash`.
    #[schemars(with = "Option<String>")]
    pub merge_strategy: Option<Spanned<String>>,
    /// How many times a conflict or a failed `verify` goes back to a vendor's agent. The default is 3.
    pub merge_retries: Option<u32>,
    /// The default is `bubble` for a child, and otherwise that of the run or the settings.
    #[schemars(with = "Option<ModeName>")]
    pub mode: Option<Spanned<ModeName>>,
    /// Hooks and the classifier go first, in turn, before anyone is shown its requests.
    #[serde(default)]
    pub coordinator: bool,
    /// Nobody can be asked.
    #[serde(default)]
    pub headless: bool,
    /// Confines it, so that its commands need no approval. The default is true with a `kind`, and for a sandboxed agent's children.
    #[schemars(with = "Option<bool>")]
    pub sandbox: Option<Spanned<bool>>,
    /// More files and directories that it may read in the sandbox.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub sandbox_read: Vec<Spanned<PathBuf>>,
    /// Ports of the host's loopback interface that the sandbox can reach.
    #[serde(default)]
    pub host_ports: Vec<NonZeroU16>,
    /// The memory limit of its sandbox, such as "4GiB".
    pub max_memory: Option<ByteCount>,
    /// The maximum number of processes in its sandbox.
    pub max_processes: Option<NonZeroU32>,
    /// The name of its parent in the tree.
    #[schemars(with = "Option<String>")]
    pub parent: Option<Spanned<String>>,
    /// Agents that must succeed before it starts.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub after: Texts,
    /// Ends it after this long, restarts included.
    #[serde(alias = "time_limit")]
    pub timeout: Option<Time>,
    /// The input and output tokens that it and its descendants may use before the person is asked for more.
    pub max_tokens: Option<NonZeroU64>,
    /// The same in US dollars, for vendors that report a cost.
    #[schemars(with = "Option<f64>")]
    pub max_cost_usd: Option<Spanned<f64>>,
    /// How long a vendor may retry its model before the agent fails. The default is 10 minutes.
    pub stall_timeout: Option<Time>,
    /// Starts it again after a failure, up to this many times.
    #[serde(default)]
    pub restarts: u32,
    /// The pause before the first restart, which doubles each time. The default is a second.
    pub backoff: Option<Time>,
    /// With `--nats`, only a host that has joined with this label takes it.
    pub label: Option<String>,
    /// With `--nats`, it is safe to start again on another host if its own is lost, even while it still runs there.
    #[serde(default)]
    pub repeatable: bool,
    /// Its grant: rules for what it may allow to its descendants.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub may_approve: Texts,
    /// Its own allow rules.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub allow: Texts,
    /// Its own ask rules, which bind its descendants too.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub ask: Texts,
    /// Its own deny rules, which bind its descendants too.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub deny: Texts,
}

#[derive(Debug)]
pub(super) struct Words(pub Vec<String>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Time(pub Duration);

#[derive(Clone, Copy, Debug)]
pub(super) struct ByteCount(pub u64);

#[derive(Clone, Copy, Debug)]
pub(super) struct ModeName(pub Mode);

#[derive(Debug)]
pub(super) struct Kind(pub String);

/// Reads a type from any TOML value with `$read`, and describes it with `$schema`.
macro_rules! from_value {
    ($name:ident, $schema:tt, $read:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let read: fn(Value) -> Result<_, String> = $read;
                read(Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

from_value!(Words, { "type": ["array", "string"], "items": { "type": "string" }, "minItems": 1 }, |value| {
    let words = match value {
        Value::String(line) if !line.trim().is_empty() => Some(vec!["sh".into(), "-c".into(), line]),
        value => value.try_into::<Vec<String>>().ok().filter(|words| words.first().is_some_and(|word| !word.is_empty())),
    };
    words.ok_or_else(|| r#"expected a program and its arguments as strings, such as ["sh", "lint.sh"]"#.into())
});

from_value!(Time, { "type": ["string", "number"], "exclusiveMinimum": 0 }, |value| {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text).ok()).filter(|time| !time.is_zero());
    time.ok_or_else(|| r#"expected a time above zero: seconds, such as 30, or a time with a unit, such as "5m""#.into())
});

from_value!(ByteCount, { "type": ["string", "integer"], "minimum": MIN_MEMORY_BYTES }, |value| {
    let size = value.as_str().map_or_else(|| value.to_string(), String::from).parse::<bytesize::ByteSize>().ok();
    let bytes = size.map(|size| size.as_u64()).filter(|bytes| *bytes >= MIN_MEMORY_BYTES);
    bytes.ok_or_else(|| r#"expected a size of at least 1 MiB with a unit, such as "4GiB""#.into())
});

from_value!(ModeName, { "type": "string", "enum": Mode::ALL.map(Mode::name) }, |value| {
    value.as_str().unwrap_or(&value.to_string()).parse::<Mode>().map_err(|error| error.to_string())
});

from_value!(Kind, { "type": "string", "enum": askup_agents::Kind::ALL.map(|kind| kind.name()) }, |value| {
    let kind = value.as_str().unwrap_or(&value.to_string()).parse::<askup_agents::Kind>();
    kind.map(|kind| kind.name().into()).map_err(|error| format!("{error}, or give only a command"))
});

impl Agent {
    /// Returns its own setting, whatever its ancestors' is.
    pub fn is_sandboxed(&self) -> bool {
        self.sandbox.as_ref().map_or(self.kind.is_some(), |sandbox| *sandbox.get_ref())
    }
}
