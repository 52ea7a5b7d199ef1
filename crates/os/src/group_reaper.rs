//! Kills process groups whose owner has ended, even by a signal that it cannot handle.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::Pid;

/// Keeps a list of process groups, and kills them at end of input, which the kernel causes when the owner exits.
const SCRIPT: &str = r#"
groups=' '
while read -r change group; do
  case $change$groups in
    +*) groups="$groups$group " ;;
    *" $group "*) groups="${groups%% $group *} ${groups#* $group }" ;;
  esac
done
for group in $groups; do kill -s KILL -- "-$group"; done
"#;

/// One small shell process for any number of groups. Dropping it kills those that are still registered.
#[derive(Default)]
pub struct GroupReaper {
    /// Held while the process starts, so that `process` is never held for long.
    start_lock: Mutex<()>,
    process: Mutex<Option<(Child, PipeWriter)>>,
}

impl GroupReaper {
    /// Starts the process unless it is running. It blocks meanwhile.
    pub fn start(&self) -> io::Result<()> {
        let _guard = self.start_lock.lock();
        if self.process.lock().is_none() {
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&writer, true)?;
            let child = Command::new("/bin/sh")
                .args(["-c", SCRIPT, "askup-group-reaper"])
                .env_clear()
                .current_dir("/")
                .process_group(0)
                .stdin(reader)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            *self.process.lock() = Some((child, writer));
        }
        Ok(())
    }

    pub fn register_group(&self, group: Pid) {
        self.send_change('+', group);
    }

    pub fn unregister_group(&self, group: Pid) {
        self.send_change('-', group);
    }

    fn send_change(&self, change: char, group: Pid) {
        let line = format!("{change} {}\n", group.as_raw_nonzero());
        let mut process = self.process.lock();
        // With a stale list it could kill an unrelated group, so it is killed, and the next `start` replaces it.
        if let Some((mut child, _input)) = process.take_if(|(_, input)| input.write_all(line.as_bytes()).is_err()) {
            _ = child.kill();
            _ = child.try_wait();
        }
    }
}
