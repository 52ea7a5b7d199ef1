//! Exit statuses, and writing results and errors.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use serde::Serialize;

/// The exit status of a deny, a lost race or a failed agent.
pub const REFUSED: u8 = 1;
/// The exit status of any error.
pub const ERROR: u8 = 2;

/// Success if `allowed`, else [`REFUSED`].
pub fn status(allowed: bool) -> ExitCode {
    if allowed { ExitCode::SUCCESS } else { ExitCode::from(REFUSED) }
}

/// Writes one JSON object on a line that is safe to show on a terminal.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all(askup_text::visible_json(&(serde_json::to_string(value)? + "\n")).as_bytes())
}

/// Tells the user something that is not a result. A closed standard error is no reason to stop.
pub fn say(text: impl AsRef<str>) {
    drop(writeln!(io::stderr(), "askup: {}", askup_text::visible_lines(text.as_ref())));
}

/// Reports an error. A reader that has seen enough, such as `head`, gets no message.
pub fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
        say(format!("{error:#}"));
    }
    ExitCode::from(status)
}
