//! A program on a real pseudo-terminal, and the screen that a terminal would show for it.
#![allow(dead_code, reason = "the tests and the benchmark use different parts")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::support::{DEADLINE, eventually};

const FRAME_START: &[u8] = b"\x1b[?2026h";
const FRAME_END: &[u8] = b"\x1b[?2026l";

pub struct Pty {
    pub child: Child,
    master: File,
    /// Kept open, so that the terminal's modes can be read after the program has gone.
    slave: File,
    shown: Arc<(Mutex<Shown>, Condvar)>,
}

struct Shown {
    parser: vt100::Parser,
    bytes: Vec<u8>,
}

impl Pty {
    pub fn start(mut command: Command, columns: u16, rows: u16) -> Self {
        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::grantpt(&master).unwrap();
        pty::unlockpt(&master).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            File::from(rustix::fs::open(pty::ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap());
        set_size(&master, columns, rows);
        let end = || slave.try_clone().unwrap();
        command.env("TERM", "xterm-256color").stdin(end()).stdout(end()).stderr(end());
        #[expect(unsafe_code, reason = "a controlling terminal can only be taken between fork and exec")]
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let child = command.spawn().unwrap();

        let shown = Shown {
            parser: vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0),
            bytes: Vec::new(),
        };
        let shown = Arc::new((Mutex::new(shown), Condvar::new()));
        let (mut reader, shared) = (master.try_clone().unwrap(), Arc::clone(&shown));
        thread::spawn(move || {
            let (mut buffer, mut parsed) = ([0; 1 << 16], 0);
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let Shown { parser, bytes } = &mut *shared.0.lock().unwrap();
                bytes.extend(&buffer[..count]);
                // Like a terminal that knows synchronized updates, show no half of a frame.
                let last = |mark: &[u8]| bytes[parsed..].windows(mark.len()).rposition(|window| window == mark);
                let unfinished = last(FRAME_START).filter(|start| Some(*start) > last(FRAME_END));
                let end = unfinished.map_or(bytes.len(), |start| parsed + start);
                parser.process(&bytes[parsed..end]);
                parsed = end;
                shared.1.notify_all();
            }
        });
        Self { child, master, slave, shown }
    }

    pub fn send(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.shown
            .0
            .lock()
            .unwrap()
            .parser
            .screen_mut()
            .set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        set_size(&self.master, columns, rows);
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&vt100::Screen) -> bool) {
        let shown = self.shown.0.lock().unwrap();
        let (shown, wait) =
            self.shown.1.wait_timeout_while(shown, DEADLINE, |shown| !holds(shown.parser.screen())).unwrap();
        let screen = wait.timed_out().then(|| shown.parser.screen().contents());
        drop(shown);
        assert!(screen.is_none(), "gave up waiting for {what}:\n{}", screen.unwrap_or_default());
    }

    #[track_caller]
    pub fn sees(&self, text: &str) {
        self.until(text, |screen| screen.contents().contains(text));
    }

    /// Waits until the screen has `text` and the footer's keys are no longer faint, as a person would, and presses.
    #[track_caller]
    pub fn on(&self, text: &str, keys: &str) {
        self.until(&format!("{text}, with the keys ready"), |screen| {
            let (rows, columns) = screen.size();
            let is_faint = |column| screen.cell(rows.get() - 1, column).is_some_and(vt100::Cell::dim);
            screen.contents().contains(text) && !(0..columns.get()).any(is_faint)
        });
        self.send(keys);
    }

    pub fn get_contents(&self) -> String {
        self.shown.0.lock().unwrap().parser.screen().contents()
    }

    /// Saves the screen with its escape sequences as `terminal-NAME.ansi`, if `ASKUP_SCREENSHOTS` names a directory.
    pub fn save_screen(&self, name: &str) {
        if let Some(directory) = std::env::var_os("ASKUP_SCREENSHOTS") {
            let contents = self.shown.0.lock().unwrap().parser.screen().contents_formatted();
            std::fs::write(std::path::Path::new(&directory).join(format!("terminal-{name}.ansi")), contents).unwrap();
        }
    }

    /// All that the program has written.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&self.shown.0.lock().unwrap().bytes).into()
    }

    /// Waits for the program to exit, checks that it left the terminal as it found it, and gives its status.
    #[track_caller]
    pub fn finish(&mut self) -> Option<i32> {
        let status = eventually("the program to exit", || self.child.try_wait().unwrap());
        self.until("the terminal to be restored", |screen| {
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
        });
        let modes = termios::tcgetattr(&self.slave).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG), "{modes:?}");
        status.code()
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

fn set_size(master: &File, columns: u16, rows: u16) {
    termios::tcsetwinsize(master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
