//! Many hosts: `--nats`, `askup key` and `askup join`.

mod join;
mod key;

use std::path::{Path, PathBuf};

use askup_client::{Approver, StateDir};
use askup_policy::{Places, Store};
use askup_relay::{Config, Notices};
pub use join::Join;
pub use key::Key;

#[derive(clap::Args)]
pub struct Nats {
    /// Work across hosts, through this NATS server or these with commas between them; see `askup key --help`
    #[arg(long = "nats", value_name = "URL")]
    pub urls: Option<String>,
}

impl Nats {
    pub fn config(&self) -> anyhow::Result<Option<Config>> {
        self.urls.as_deref().map(|urls| Ok(Config::new(urls, StateDir::from_env()?)?)).transpose()
    }

    /// For all hosts with the flag, and for this one without.
    pub async fn approver(&self) -> anyhow::Result<Approver> {
        Ok(match self.config()? {
            Some(config) => askup_relay::hub(&config).await?,
            None => Approver::connect().await?,
        })
    }
}

/// Relays this host's leader on a thread of its own. A failure is reported, and never stops the leader.
pub fn start_relay(config: Config, report: fn(String)) -> anyhow::Result<()> {
    let relay = async move { Ok(askup_relay::relay(config, Notices::new(report)).await?) };
    std::thread::Builder::new().name("relay".into()).spawn(move || {
        if let Err(error) = crate::block_on(relay) {
            report(format!("the relay is off: {error:#}"));
        }
    })?;
    Ok(())
}

/// The root of the project that holds `file`, or else the current directory. Paths travel relative to it.
pub fn project_root(file: Option<&Path>) -> anyhow::Result<PathBuf> {
    let dir = file.and_then(Path::parent).filter(|dir| !dir.is_empty()).unwrap_or(Path::new(".")).canonicalize()?;
    Ok(Store::new(Places::from_env()).project(&dir).root)
}
