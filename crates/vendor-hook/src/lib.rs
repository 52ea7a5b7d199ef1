//! Answers the hooks of vendors' sessions that askup did not launch.
//!
//! A hook runs before every tool call, and a vendor lets the call through if it fails. So the common path uses no async
//! runtime, and every failure, panic and timeout prints a reply that asks or denies.

mod prompt;
mod settings_hooks;
mod verdict;

use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};

use anyhow::{Context as _, anyhow, ensure};
use askup_agents::hook::{Event, HookVendor, Opinion, Request};
use askup_agents::rpc::LINE_BYTES;
use askup_os::alarm;
use serde_json::Value;

pub use self::prompt::decide_async;
use self::verdict::PolicyResult;

/// Well below the vendors' own timeouts, after which they let the call through.
const VERDICT_TIMEOUT_SECONDS: u32 = 10;
/// The exit status by which a hook blocks the call.
pub const BLOCKING_STATUS: u8 = 2;

/// Reads one hook's input, and prints the reply. `decide_async` gets a request that needs an async runtime, with its
/// raw input, and returns the opinions on its calls.
pub fn run_hook(
    vendor: HookVendor,
    decide_async: impl FnOnce(&mut Request, &[u8]) -> anyhow::Result<Vec<Opinion>>,
) -> ExitCode {
    let mut event = Event::BeforeTool;
    let timeout_reply = vendor.format_failure(event, &format!("it had no verdict after {VERDICT_TIMEOUT_SECONDS} s"));
    alarm::set_exit_alarm(VERDICT_TIMEOUT_SECONDS, format!("{timeout_reply}\n"), BLOCKING_STATUS.into());
    let reply = catch_panic(|| compute_reply(vendor, &mut event, decide_async));
    let reply = reply.unwrap_or_else(|error| Some(vendor.format_failure(event, &format!("{error:#}"))));
    alarm::cancel_alarm();
    match reply.map(|reply| io::stdout().write_all(format!("{reply}\n").as_bytes())) {
        Some(Err(error)) => {
            drop(writeln!(io::stderr(), "askup: cannot print the verdict: {error}"));
            BLOCKING_STATUS.into()
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Replaces this process with the `askup hook` beside its executable, which reads `input` again. Returns only on failure.
pub fn exec_full_hook(vendor: HookVendor, input: &[u8]) -> anyhow::Result<Vec<Opinion>> {
    let program = std::env::current_exe().context("cannot find this program")?.with_file_name("askup");
    let mut file = tempfile::tempfile().context("cannot create a temporary file")?;
    file.write_all(input).and_then(|()| file.rewind()).context("cannot write a temporary file")?;
    let error = Command::new(&program).args(["hook", vendor.kind.name()]).stdin(file).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

/// `event` is set as soon as it is known, since a failure is reported in its format.
fn compute_reply(
    vendor: HookVendor,
    event: &mut Event,
    decide_async: impl FnOnce(&mut Request, &[u8]) -> anyhow::Result<Vec<Opinion>>,
) -> anyhow::Result<Option<Value>> {
    let mut input = Vec::with_capacity(4096);
    io::stdin().take(LINE_BYTES as u64 + 1).read_to_end(&mut input).context("cannot read standard input")?;
    ensure!(input.len() <= LINE_BYTES, "its input is over {} MiB", LINE_BYTES >> 20);
    let Some(mut request) = vendor.parse_request(&input, event)? else { return Ok(None) };
    let opinions = match request.event {
        Event::BeforeTool => match verdict::judge_request(&mut request)? {
            PolicyResult { opinions, hook_judge: None } => opinions,
            _ => decide_async(&mut request, &input)?,
        },
        Event::Permission => {
            alarm::cancel_alarm();
            decide_async(&mut request, &input)?
        }
    };
    Ok(opinions.iter().max_by_key(|opinion| opinion.strictness()).and_then(|opinion| request.format_reply(opinion)))
}

fn catch_panic<T>(operation: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|_| Err(anyhow!("it crashed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panic_becomes_error() {
        assert_eq!(catch_panic::<()>(|| panic!("a fault")).unwrap_err().to_string(), "it crashed");
    }
}
