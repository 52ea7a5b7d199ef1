//! A deadline that holds wherever the process is blocked. Unlike a thread, it adds nothing to start-up or exit.
#![expect(unsafe_code, reason = "a signal handler has no safe interface")]

use std::sync::OnceLock;

static TIMEOUT_OUTPUT: OnceLock<(String, i32)> = OnceLock::new();

/// After `seconds`, writes `output` to standard output and exits with status 0, or with `failure_status` if the write
/// fails. Only the first call's `output` and `failure_status` count.
pub fn set_exit_alarm(seconds: u32, output: String, failure_status: i32) {
    TIMEOUT_OUTPUT.get_or_init(|| (output, failure_status));
    // SAFETY: the handler is async-signal-safe: it makes an atomic load, and calls `write` and `_exit`.
    unsafe {
        libc::signal(libc::SIGALRM, handle_alarm as extern "C" fn(libc::c_int) as libc::sighandler_t);
        libc::alarm(seconds);
    }
}

pub fn cancel_alarm() {
    // SAFETY: this only clears a timer.
    unsafe { libc::alarm(0) };
}

extern "C" fn handle_alarm(_signal: libc::c_int) {
    let Some((output, failure_status)) = TIMEOUT_OUTPUT.get() else { return };
    let is_written = rustix::io::write(rustix::stdio::stdout(), output.as_bytes()).is_ok();
    // SAFETY: `_exit` is async-signal-safe.
    unsafe { libc::_exit(if is_written { 0 } else { *failure_status }) }
}
