//! Signal masks and dispositions.
#![expect(unsafe_code, reason = "signal masks and `signalfd` have no safe form")]

use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, ptr};

const BLOCKED_SIGNALS: [i32; 4] = [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP];

/// Blocks SIGCHLD and the termination signals. Returns a descriptor that is readable when a child has exited.
pub fn block_signals() -> io::Result<OwnedFd> {
    // SAFETY: the sets are initialised, and the descriptor that `signalfd` returns has no other owner.
    unsafe {
        // An inherited SIG_IGN would make the kernel discard exit statuses.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &create_signal_set(&BLOCKED_SIGNALS), ptr::null_mut());
        match libc::signalfd(-1, &create_signal_set(&[libc::SIGCHLD]), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// Unblocks the signals that [`block_signals`] blocked.
pub fn unblock_signals() {
    // SAFETY: the set is initialised.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &create_signal_set(&BLOCKED_SIGNALS), ptr::null_mut()) };
}

/// Returns whether SIGHUP is ignored, as it is under `nohup`.
pub fn is_hangup_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which all zeroes are valid too.
    unsafe {
        libc::sigaction(libc::SIGHUP, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn create_signal_set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        set.assume_init()
    }
}
