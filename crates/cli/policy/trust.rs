//! `askup trust`

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use askup_agents::Kind;
use askup_policy::{Places, Store, Untrusted, VendorTrust};
use askup_text::visible;

use crate::output;

/// Accept this project's allow rules, mode, directories, hooks, classifier and vendor files
#[derive(clap::Args)]
#[command(
    after_help = "A project's deny and ask rules always count. The rest counts once you have accepted it, entry by entry.
Vendor files define the project's sub-agents, skills, commands and MCP servers.
On a terminal, this shows what is new and asks first.

Examples:
  askup trust
  askup trust --show
  askup trust --revoke"
)]
#[group(multiple = false)]
pub struct Trust {
    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show what has not been accepted; exits 1 if there is any
    #[arg(long)]
    show: bool,
    /// Forget all that was accepted of this project
    #[arg(long)]
    revoke: bool,
}

impl Trust {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (store, here) = (Store::new(Places::from_env()), super::here()?);
        let mut out = io::stdout();
        if self.revoke {
            writeln!(out, "{}", if store.distrust(&here)? { "Forgotten." } else { "Nothing had been accepted." })?;
            return Ok(ExitCode::SUCCESS);
        }
        let untrusted = list_untrusted(&store, &here)?;
        if untrusted.is_empty() {
            writeln!(out, "There is nothing new to accept.")?;
            return Ok(ExitCode::SUCCESS);
        }
        show(&mut out, &untrusted)?;
        let accepted = !self.show && (self.yes || !can_ask() || confirm()?);
        if accepted {
            store.trust(&untrusted)?;
            writeln!(out, "Accepted.")?;
        }
        Ok(output::status(accepted))
    }
}

/// Asks once, on a terminal, whether to accept what is new in the project of `dir`. Elsewhere it says how to.
pub fn offer(store: &Store, dir: &Path) -> anyhow::Result<()> {
    let untrusted = list_untrusted(store, dir)?;
    if !can_ask() {
        for Untrusted { file, .. } in &store.untrusted(dir)? {
            output::say(format!(
                "only the deny and ask rules of {} count in full until you run `askup trust`",
                file.display()
            ));
        }
    } else if !untrusted.is_empty() {
        show(&mut io::stderr(), &untrusted)?;
        if confirm()? {
            store.trust(&untrusted)?;
        }
    }
    Ok(())
}

fn list_untrusted(store: &Store, directory: &Path) -> anyhow::Result<Vec<Untrusted>> {
    let mut untrusted = store.untrusted(directory)?;
    let vendor_paths = Kind::ALL.map(|kind| kind.project_paths()).concat();
    if let VendorTrust::Unaccepted(files) = store.check_vendor_files(directory, &vendor_paths)? {
        untrusted.push(files);
    }
    Ok(untrusted)
}

fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn show(out: &mut impl Write, untrusted: &[Untrusted]) -> io::Result<()> {
    for Untrusted { file, entries, .. } in untrusted {
        writeln!(out, "New in {}:", visible(&file.to_string_lossy()))?;
        entries.iter().try_for_each(|entry| writeln!(out, "  {}", visible(entry)))?;
    }
    Ok(())
}

fn confirm() -> io::Result<bool> {
    write!(io::stderr(), "These let agents act, or run programs, without asking you. Accept them? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
