//! Hints for the CPU scheduler.

/// A thread that wakes preempts one with a longer slice. The default is 0.7 to 3 ms.
const SHORT_SLICE_NANOSECONDS: u64 = 100_000;

/// Lets the calling thread run sooner after it wakes on a busy machine. Its share of the CPU stays the same, and the
/// threads and processes that it starts do not inherit this. Linux before 6.12 ignores it.
#[expect(unsafe_code, reason = "neither libc nor rustix wraps these system calls")]
pub fn request_short_slice() {
    // SAFETY: `sched_attr` is plain integers, and the kernel accesses no more than the size that it is given.
    unsafe {
        let (mut attributes, size) = (std::mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        // Any other policy or a raised priority is the user's choice, which children must inherit.
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 && attributes.sched_nice >= 0 {
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            attributes.sched_runtime = SHORT_SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{getpriority_process, nice};

    #[test]
    fn short_slice_keeps_priority_of_thread_and_children() {
        let check_priority = || {
            let expected = nice(1).unwrap();
            super::request_short_slice();
            assert_eq!(getpriority_process(None), Ok(expected));
            assert_eq!(std::thread::spawn(|| getpriority_process(None)).join().unwrap(), Ok(expected.max(0)));
        };
        std::thread::spawn(check_priority).join().unwrap();
    }
}
