//! `askup completions`, `man` and `systemd`: files for the system around askup.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::CommandFactory;

use crate::Cli;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup completions bash > ~/.local/share/bash-completion/completions/askup
  askup completions fish > ~/.config/fish/completions/askup.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for every command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup man | man -l -
  askup man --dir ~/.local/share/man/man1")]
pub struct Man {
    /// Write the pages into this directory
    #[arg(long)]
    dir: Option<PathBuf>,
}

/// Print a systemd user unit that keeps a leader running
#[derive(clap::Args)]
#[command(after_help = "Example:
  askup systemd > ~/.config/systemd/user/askup.service
  systemctl --user enable --now askup")]
pub struct Systemd {}

impl Completions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The generator panics if it cannot write, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "askup", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Man {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.dir {
            None => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?,
            Some(dir) => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .with_context(|| format!("cannot write in {}", dir.display()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Systemd {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let program = quote(&std::env::current_exe()?.to_string_lossy());
        let state = quote(&format!("ASKUP_DIR={}", askup_protocol::StateDir::from_env()?.path().display()));
        write!(
            io::stdout(),
            "[Unit]
Description=askup leader

[Service]
ExecStart={program} serve
Environment={state}
# For the classifier's key and the Telegram token, as NAME=value lines.
EnvironmentFile=-%E/askup/environment
Restart=on-failure
RestartSec=1

[Install]
WantedBy=default.target
"
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

/// One word of a unit file, in which `%` would start a specifier.
fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
}
