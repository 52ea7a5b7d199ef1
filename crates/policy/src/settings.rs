//! The shape of a settings file. The published JSON Schema is generated from these types.

use std::collections::BTreeMap;
use std::time::Duration;

use askup_terms::{Mode, Ruling};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// askup's settings, in Claude Code's shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "askup settings")]
pub struct Settings {
    pub permissions: Permissions,
    pub hooks: Hooks,
    /// For each rule, the number of matching calls that may run at once, over all agents and runs.
    pub concurrency: BTreeMap<String, u32>,
    /// Switches off the hooks of all settings but the managed ones, or, in managed settings, all hooks.
    pub disable_all_hooks: bool,
    /// In managed settings: the allow rules of all other sources do not count.
    pub allow_managed_permission_rules_only: bool,
    /// The model behind auto mode and `prompt:` rules. Without one, nothing is sent anywhere.
    pub classifier: Option<Classifier>,
    #[serde(flatten)]
    pub app: AppSettings,
}

/// The JSON Schema of a settings file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Settings).into()
}

/// Rules, and where they apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Permissions {
    /// Rules for calls that need no approval, such as `Bash(cargo test:*)`.
    pub allow: Vec<String>,
    /// Rules for calls that always go to a person. They beat allow rules.
    pub ask: Vec<String>,
    /// Rules for calls that are refused. They beat all other rules.
    pub deny: Vec<String>,
    /// The mode of an agent that names none.
    #[schemars(schema_with = "mode_schema")]
    pub default_mode: Option<Mode>,
    /// More working directories. Relative ones start at the project.
    pub additional_directories: Vec<String>,
    /// Switches off `bypassPermissions`.
    pub disable_bypass_permissions_mode: Option<Disable>,
    /// Switches off `auto`.
    pub disable_auto_mode: Option<Disable>,
}

impl Permissions {
    pub(crate) fn list(&self, ruling: Ruling) -> &[String] {
        match ruling {
            Ruling::Allow => &self.allow,
            Ruling::Ask => &self.ask,
            Ruling::Deny => &self.deny,
        }
    }

    pub(crate) fn list_mut(&mut self, ruling: Ruling) -> &mut Vec<String> {
        match ruling {
            Ruling::Allow => &mut self.allow,
            Ruling::Ask => &mut self.ask,
            Ruling::Deny => &mut self.deny,
        }
    }
}

fn mode_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let names: Vec<_> = Mode::ALL.into_iter().filter(|mode| *mode != Mode::Bubble).map(Mode::name).collect();
    schemars::json_schema!({ "type": "string", "enum": names })
}

/// The one value of a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Disable {
    Disable,
}

/// Programs and servers that have a say in requests, by event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Hooks {
    /// Run before any allow is final. A hook that fails makes the call ask.
    pub pre_tool_use: Vec<HookGroup>,
    /// Run for a call that would ask.
    pub permission_request: Vec<HookGroup>,
    /// Run after the classifier has denied a call.
    pub permission_denied: Vec<HookGroup>,
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        self.pre_tool_use.is_empty() && self.permission_request.is_empty() && self.permission_denied.is_empty()
    }
}

/// Hooks for the tools that a matcher selects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookGroup {
    /// Tool names joined by `|`, or a regular expression. Empty or `*` selects every tool.
    #[serde(default)]
    pub matcher: String,
    pub hooks: Vec<Hook>,
}

/// One hook.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Hook {
    /// A shell command that reads the request on standard input.
    Command {
        command: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout: Option<Seconds>,
    },
    /// A URL to which the request is posted.
    Http {
        url: String,
        /// Values may name variables as `$NAME` or `${NAME}`.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        headers: BTreeMap<String, String>,
        /// The only variables that headers may name.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        allowed_env_vars: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timeout: Option<Seconds>,
    },
}

impl Hook {
    /// How long the hook may take: a minute unless it says otherwise.
    pub fn timeout(&self) -> Duration {
        let (Self::Command { timeout, .. } | Self::Http { timeout, .. }) = self;
        timeout.map_or(Duration::from_secs(60), |seconds| seconds.0)
    }
}

/// A time in seconds, above zero and at most a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if seconds > 0.0 && seconds <= 86_400.0 {
            Ok(Self(Duration::from_secs_f64(seconds)))
        } else {
            Err(format!("a time-out is in seconds, above 0 and at most 86400, not {seconds}"))
        }
    }
}

impl From<Seconds> for f64 {
    fn from(seconds: Seconds) -> Self {
        seconds.0.as_secs_f64()
    }
}

/// The model behind auto mode and `prompt:` rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Classifier {
    pub api: Api,
    /// The API's base URL, such as `http://127.0.0.1:8080/v1`. The default is the provider's own.
    #[serde(default)]
    pub url: Option<String>,
    pub model: String,
    /// The name of the environment variable that holds the key.
    #[serde(default)]
    pub key_env: Option<String>,
    #[serde(default)]
    pub stages: Stages,
    /// The limit for one model call.
    #[serde(default = "Classifier::default_timeout")]
    pub timeout: Seconds,
    /// At most this many model calls at once.
    #[serde(default = "Classifier::default_max_concurrent")]
    pub max_concurrent: std::num::NonZeroUsize,
    #[serde(default)]
    pub on_unavailable: OnUnavailable,
    /// A call with a longer transcript goes to a person.
    #[serde(default = "Classifier::default_max_transcript_chars")]
    pub max_transcript_chars: usize,
    /// The limit on the tokens of one reply, the model's hidden reasoning included.
    #[serde(default = "Classifier::default_max_output_tokens")]
    pub max_output_tokens: std::num::NonZeroU32,
    /// With prices, reports show what the model cost.
    #[serde(default)]
    pub prices: Option<Prices>,
}

impl Classifier {
    /// A classifier with every other setting at its default.
    pub fn new(api: Api, model: impl Into<String>) -> Self {
        Self {
            api,
            url: None,
            model: model.into(),
            key_env: None,
            stages: Stages::default(),
            timeout: Self::default_timeout(),
            max_concurrent: Self::default_max_concurrent(),
            on_unavailable: OnUnavailable::default(),
            max_transcript_chars: Self::default_max_transcript_chars(),
            max_output_tokens: Self::default_max_output_tokens(),
            prices: None,
        }
    }

    fn default_timeout() -> Seconds {
        Seconds(Duration::from_secs(30))
    }

    fn default_max_concurrent() -> std::num::NonZeroUsize {
        std::num::NonZeroUsize::MIN.saturating_add(7)
    }

    fn default_max_output_tokens() -> std::num::NonZeroU32 {
        std::num::NonZeroU32::MIN.saturating_add(8_191)
    }

    fn default_max_transcript_chars() -> usize {
        200_000
    }
}

/// The protocol that the model's server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// The Anthropic Messages API.
    Anthropic,
    /// OpenAI's chat completions, which local servers speak too.
    OpenAi,
}

/// Which of auto mode's stages run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stages {
    /// Only the short first stage.
    Fast,
    /// Only the reasoning stage.
    Thinking,
    /// The first stage, then the reasoning stage for what that does not allow.
    #[default]
    Both,
}

/// What becomes of a call in auto mode while the model is unavailable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnUnavailable {
    #[default]
    Ask,
    Deny,
}

/// Prices per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    /// For input read from the provider's cache. The default is the price of input.
    #[serde(default)]
    pub cached_input: Option<f64>,
}

/// Settings of askup as a whole. They are read only from managed, user and flag settings, never from a project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppSettings {
    /// A shell command to run when a request starts waiting for a person.
    pub notify: Option<String>,
    pub telegram: Option<Telegram>,
    pub telemetry: Option<Telemetry>,
    /// Closed requests are kept for this many days.
    pub retention_days: Option<std::num::NonZeroU32>,
}

impl AppSettings {
    /// These settings, with `weaker` filling the keys that they leave out.
    pub(crate) fn or(self, weaker: Self) -> Self {
        Self {
            notify: self.notify.or(weaker.notify),
            telegram: self.telegram.or(weaker.telegram),
            telemetry: self.telemetry.or(weaker.telemetry),
            retention_days: self.retention_days.or(weaker.retention_days),
        }
    }
}

/// Answering requests from a Telegram chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Telegram {
    /// The name of the environment variable that holds the bot's token.
    pub token_env: String,
    pub chat_id: i64,
    /// The only users whose answers count.
    #[serde(default)]
    pub user_ids: Vec<i64>,
    /// The Bot API's base URL. The default is Telegram's own.
    #[serde(default)]
    pub api_url: Option<String>,
}

/// Export to an OpenTelemetry collector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Telemetry {
    /// The base URL of an OTLP/HTTP endpoint, such as `http://127.0.0.1:4318`.
    #[serde(alias = "otlp")]
    pub endpoint: String,
    /// The name of the environment variable that holds request headers, as `name=value,name=value`.
    #[serde(default)]
    pub headers_env: Option<String>,
    /// Also export each call's input, with secrets redacted.
    #[serde(default)]
    pub include_input: bool,
}
