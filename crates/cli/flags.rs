//! Flags that several commands share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use askup_protocol::record::LeaderOptions;
use askup_terms::{Layer, Mode, RuleSet, Source};

// Policy given on the command line. A doc comment here would replace the description of each command that has it.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// A settings file to use as well as the usual ones
    #[arg(long, value_name = "FILE")]
    pub settings: Vec<PathBuf>,
    /// The mode of agents that name none: default, acceptEdits, plan, bypassPermissions, dontAsk or auto
    #[arg(long, alias = "permission-mode")]
    pub mode: Option<Mode>,
    /// An allow rule, or several with commas between them
    #[arg(long, value_name = "RULE", alias = "allowedTools")]
    pub allowed_tools: Vec<String>,
    /// An ask rule, or several with commas between them
    #[arg(long, value_name = "RULE")]
    pub ask_tools: Vec<String>,
    /// A deny rule, or several with commas between them
    #[arg(long, value_name = "RULE", alias = "disallowedTools")]
    pub disallowed_tools: Vec<String>,
    /// Deny every tool but these
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// One more working directory
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// Let agents enter bypassPermissions mode; `--mode bypassPermissions` implies this
    #[arg(long)]
    pub allow_bypass: bool,
}

impl PolicyFlags {
    /// The same policy with absolute paths, ready to send to a leader or to judge by.
    pub fn resolve(&self) -> anyhow::Result<LeaderOptions> {
        anyhow::ensure!(self.mode != Some(Mode::Bubble), "--mode bubble is only for an agent that has a parent");
        let rules = |flags: &[String]| flags.iter().flat_map(|flag| RuleSet::split(flag)).collect();
        let rules = RuleSet {
            allow: rules(&self.allowed_tools),
            ask: rules(&self.ask_tools),
            deny: rules(&self.disallowed_tools),
        };
        let layer = Layer {
            directories: absolute(&self.add_dir)?,
            tools: self.tools.clone(),
            ..Layer::new(Source::CliArg, "the command line", rules)
        };
        Ok(LeaderOptions {
            settings: absolute(&self.settings)?,
            layers: if layer.is_empty() { Vec::new() } else { vec![Arc::new(layer)] },
            mode: self.mode,
            allow_bypass: self.allow_bypass || self.mode == Some(Mode::BypassPermissions),
        })
    }
}

fn absolute(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    paths.iter().map(|path| std::path::absolute(path).with_context(|| format!("bad path {path:?}"))).collect()
}

/// Parses a number of seconds, or a time with a unit such as `5m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "expected seconds, such as 30 or 0.5, or a time with a unit, such as 5m".into())
}
