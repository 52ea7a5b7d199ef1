//! `askup install` and `askup uninstall`.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use askup_agents::hook::{HookVendor, Scope};
use askup_policy::Project;

use crate::output::say;

#[derive(clap::Args)]
#[command(after_help = "\
Only askup's own entries in the vendor's settings are changed.

Examples:
  askup install claude
  askup install codex --project
  askup uninstall gemini")]
pub struct Install {
    /// claude, codex or gemini
    vendor: HookVendor,
    /// Use this project's settings instead of the user's
    #[arg(long)]
    project: bool,
}

impl Install {
    pub fn add(self) -> anyhow::Result<ExitCode> {
        let file = self.file()?;
        let changed = self.vendor.install(&file, &find_hook_program()?)?;
        writeln!(io::stdout(), "{} {}", if changed { "installed in" } else { "already in" }, file.display())?;
        if let Some(hint) = self.vendor.activation_hint().filter(|_| changed) {
            say(hint);
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn remove(self) -> anyhow::Result<ExitCode> {
        let file = self.file()?;
        let changed = self.vendor.uninstall(&file)?;
        writeln!(io::stdout(), "{} {}", if changed { "removed from" } else { "not in" }, file.display())?;
        Ok(ExitCode::SUCCESS)
    }

    fn file(&self) -> anyhow::Result<PathBuf> {
        let project = || anyhow::Ok(Project::find(&env::current_dir()?, env::home_dir().as_deref()).root);
        Ok(self.vendor.settings_file(&if self.project { Scope::Project(project()?) } else { Scope::User })?)
    }
}

/// Returns the `askup-hook` beside this program, by its link on the `PATH` if it has one, since that outlasts an upgrade.
fn find_hook_program() -> anyhow::Result<PathBuf> {
    let program = env::current_exe().context("cannot find askup's own path")?.with_file_name("askup-hook");
    let program = program
        .canonicalize()
        .with_context(|| format!("cannot find {}; install it beside askup", program.display()))?;
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&search_path)
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join("askup-hook"));
    Ok(links.find(|link| link.canonicalize().is_ok_and(|target| target == program)).unwrap_or(program))
}
