//! `askup schema`

use std::io::{self, Write};
use std::process::ExitCode;

/// Print the JSON Schema of a file, for an editor to complete and check it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  askup schema settings > ~/.config/askup/schema.json")]
pub struct Schema {
    #[arg(default_value = "settings")]
    file: File,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Settings,
    Swarm,
}

impl Schema {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let schema = match self.file {
            File::Settings => askup_policy::settings::schema(),
            File::Swarm => askup_swarm::schema(),
        };
        writeln!(io::stdout(), "{schema:#}")?;
        Ok(ExitCode::SUCCESS)
    }
}
