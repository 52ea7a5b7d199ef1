//! `askup init`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use askup_audit::suggest::{PromptEstimate, estimate_prompts};
use askup_policy::{PRESETS, Places, Preset, Store, find_registry_rules, generate_swarm_file};
use askup_terms::RuleSet;
use serde_json::json;

use super::File;
use crate::output;

const WARNING: &str = "Running a project's tests or build runs its code. With these rules, an agent that can edit the \
    project can run whatever it writes, without asking. The sandbox confines that code; an agent outside it \
    runs it with your rights.";

/// Write starting rules for this project
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup init
  askup init --preset rust --preset git
  askup init --preset all --print
  askup init --swarm")]
pub struct Init {
    /// A preset, or `all`. With none, presets are picked from the project's files
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    preset: Vec<String>,
    /// Only show the JSON
    #[arg(long)]
    print: bool,
    /// Also write a starting swarm file with this project's `setup` and `verify`
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "swarm.toml", conflicts_with = "print")]
    swarm: Option<PathBuf>,
    /// Add no `Network` rules for the registries that your package managers report
    #[arg(long)]
    no_registries: bool,
    /// List the presets
    #[arg(long, exclusive = true)]
    list: bool,
    /// The file to add the rules to
    #[arg(long, value_name = "FILE", default_value = "project")]
    to: File,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut out = io::stdout().lock();
        if self.list {
            PRESETS.iter().try_for_each(|preset| writeln!(out, "{:10} {}", preset.name, preset.summary))?;
            return Ok(ExitCode::SUCCESS);
        }
        let (store, here) = (Store::new(Places::from_env()), super::here()?);
        let root = store.project(&here).root;
        let presets = if self.preset.is_empty() { Preset::detect(&root) } else { self.named()? };
        if let Some(path) = &self.swarm {
            let shown = askup_text::visible(&path.to_string_lossy()).into_owned();
            std::fs::File::create_new(path)
                .and_then(|mut file| file.write_all(generate_swarm_file(&root).as_bytes()))
                .with_context(|| format!("cannot create the swarm file {shown}"))?;
            writeln!(out, "Wrote {shown}. Edit its prompt, then start it with `askup run`.")?;
        }
        let mut rules = Preset::rules(presets.iter().copied());
        let home = store.places().home.as_deref().filter(|_| !self.no_registries);
        let registry_rules = home.map(|home| find_registry_rules(&presets, home)).unwrap_or_default();
        rules.allow.extend_from_slice(&registry_rules);
        // This judges with the settings as they are, so it precedes the write.
        let estimate = describe_past_prompts(&store, &root, &rules);
        let names = presets.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ");
        if self.print {
            writeln!(out, "{:#}", json!({ "permissions": rules }))?;
        } else if let Some(file) = store.add_rules(&here, &rules, self.to.into())? {
            let file = file.to_string_lossy();
            writeln!(
                out,
                "Wrote the presets {names} to {}\n`askup rules` lists their rules.",
                askup_text::visible(&file)
            )?;
        } else {
            writeln!(out, "The settings already have the presets {names}.")?;
        }
        if !registry_rules.is_empty() {
            output::say(format!("Sandboxed agents may reach your package registries: {}", registry_rules.join(", ")));
        }
        estimate.into_iter().for_each(output::say);
        output::say(WARNING);
        Ok(ExitCode::SUCCESS)
    }

    fn named(&self) -> anyhow::Result<Vec<&'static Preset>> {
        let mut presets = Vec::new();
        for name in &self.preset {
            match Preset::named(name) {
                Some(preset) => presets.push(preset),
                None if name.eq_ignore_ascii_case("all") => presets.extend(PRESETS),
                None => anyhow::bail!("there is no preset {name:?}; `askup init --list` shows them"),
            }
        }
        Ok(presets)
    }
}

/// Returns a sentence on the calls in the user's Claude Code transcripts, if any are from the project at `root`.
fn describe_past_prompts(store: &Store, root: &Path, rules: &RuleSet) -> Option<String> {
    let transcripts = Some(store.places().claude_config.as_ref()?.join("projects")).filter(|path| path.is_dir())?;
    match estimate_prompts(store, root, rules, &transcripts) {
        Ok(PromptEstimate { call_count: 0, .. }) => None,
        Ok(PromptEstimate { call_count, current_count, remaining_count }) => Some(format!(
            "Of {call_count} past calls in this project's Claude Code transcripts, {remaining_count} would have asked \
             with these rules, and {current_count} without them."
        )),
        Err(error) => Some(format!("cannot count past prompts: {:#}", anyhow::Error::from(error))),
    }
}
