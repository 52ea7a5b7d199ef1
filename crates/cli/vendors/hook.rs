//! `askup hook`.

use std::process::ExitCode;

use askup_agents::hook::HookVendor;
use askup_swarm::Host;
use askup_vendor_hook::{decide_async, run_hook};

#[derive(clap::Args)]
#[command(after_help = "\
The vendor's program runs this itself, once `askup install VENDOR` has added it to its settings. `askup-hook VENDOR` does
the same, and starts faster.

Example:
  echo '{\"hook_event_name\":\"PreToolUse\",\"cwd\":\"'$PWD'\",\"tool_name\":\"Bash\",\"tool_input\":{\"command\":\"ls\"}}' |
    askup hook claude")]
pub struct Hook {
    /// claude, codex or gemini
    vendor: HookVendor,
}

impl Hook {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let start_leader = async || {
            Host::of_this_program()?.leader().await?;
            Ok(())
        };
        Ok(run_hook(self.vendor, |request, _input| {
            crate::block_on(decide_async(request, start_leader, crate::ask::reader_is_gone()))
        }))
    }
}
