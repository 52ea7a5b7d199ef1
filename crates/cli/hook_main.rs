//! The `askup-hook` program: `askup hook` without the rest of askup, so that it starts quickly before every tool call.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_agents::hook::HookVendor;
use askup_vendor_hook::{BLOCKING_STATUS, exec_full_hook, run_hook};

const USAGE: &str = "Usage: askup-hook VENDOR

Answers a vendor's hook on standard input and output, as `askup hook VENDOR` does. `askup install VENDOR` sets it up.";

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()));
    let error = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["-h" | "--help"] => return print_line(USAGE),
        ["-V" | "--version"] => return print_line(concat!("askup-hook ", env!("CARGO_PKG_VERSION"))),
        [name] | ["hook", name] => match name.parse::<HookVendor>() {
            // Only the large program has the async runtime, to wait for an answer or for the hooks in askup's settings.
            Ok(vendor) => return run_hook(vendor, |_request, input| exec_full_hook(vendor, input)),
            Err(error) => format!("askup-hook: {name:?} is not a vendor with hooks; {error}"),
        },
        _ => USAGE.into(),
    };
    drop(writeln!(io::stderr(), "{error}"));
    BLOCKING_STATUS.into()
}

fn print_line(text: &str) -> ExitCode {
    writeln!(io::stdout(), "{text}").map_or(BLOCKING_STATUS.into(), |()| ExitCode::SUCCESS)
}
