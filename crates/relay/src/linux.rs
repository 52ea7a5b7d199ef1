//! What the relay needs of Linux in particular.

use askup_os::process_table::{read_arguments, trace_ancestry};
use askup_runner::FORK_SERVER_COMMAND;

/// Whether a runner is among this process's ancestors. The leader knows too, but an agent could wait until it is away.
pub(crate) fn is_below_a_runner() -> bool {
    trace_ancestry(std::process::id()).processes.iter().skip(1).any(|ancestor| {
        let arguments = read_arguments(ancestor.pid);
        let mut words = arguments.iter().map(Vec::as_slice);
        let program = words.next().and_then(|path| path.rsplit(|byte| *byte == b'/').next()).unwrap_or_default();
        program.starts_with(b"askup") && words.next() == Some(FORK_SERVER_COMMAND.as_bytes())
    })
}
