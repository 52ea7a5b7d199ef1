//! `askup key`.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_client::StateDir;
use askup_relay::{Keyring, Peer, Role};
use serde_json::json;

use crate::output;

/// Print this host's public key, or choose whose keys it trusts
#[derive(clap::Args)]
#[command(
    after_help = "Two hosts work together once each trusts the other. `askup key` prints NAME:KEY, and makes the key on first use.

Examples:
  askup key trust --as person laptop:3q2-7w…    # on the build box: the laptop may answer here, and send tasks
  askup key trust --as host box:u8Zk1A…         # on the laptop: show the box's requests, and let it take tasks
  askup key revoke box"
)]
pub struct Key {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Trust other hosts' keys, from now on
    Trust {
        /// `person` may answer here and send tasks; `host` is shown here and may take tasks
        #[arg(long = "as", value_name = "ROLE")]
        role: Role,
        /// What `askup key` prints there; the name is yours to change
        #[arg(value_name = "NAME:KEY", required = true)]
        peers: Vec<Peer>,
    },
    /// Stop trusting a key, at once
    Revoke { name: String },
    /// List the trusted keys
    List {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
}

impl Key {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (keyring, mut out) = (Keyring::open(&StateDir::from_env()?)?, io::stdout().lock());
        match self.action {
            None => writeln!(out, "{}", keyring.own())?,
            Some(Action::Trust { role, peers }) => {
                for peer in peers {
                    keyring.trust(role, &peer)?;
                    output::say(match role {
                        Role::Person => format!("{} may now answer this host's requests, and send it tasks", peer.name),
                        Role::Host => format!("{} is now shown here, and may take tasks from here", peer.name),
                    });
                }
            }
            Some(Action::Revoke { name }) => keyring.revoke(&name)?,
            Some(Action::List { json }) => {
                for (role, peer) in keyring.trusted()? {
                    if json {
                        let line = json!({ "name": peer.name, "key": peer.key.to_string(), "role": role.to_string() });
                        output::json_line(&mut out, &line)?;
                    } else {
                        writeln!(out, "{role:6} {peer}")?;
                    }
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
