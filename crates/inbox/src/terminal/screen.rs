//! Takes over the terminal, and gives it back.

use std::io::{self, BufWriter, Stdout};
use std::panic;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::cursor::Show;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::{Colored, Print};
use crossterm::terminal::{
    BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
    SetTitle, disable_raw_mode, enable_raw_mode,
};
use crossterm::{execute, queue};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::style::Color;

use super::app::App;

const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
/// A desktop notification (OSC 9) where the terminal has them, and then the bell.
const RING: &str = "\x1b]9;askup: an agent is waiting\x1b\\\x07";

static ENTERED: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    /// The count in the window's title.
    titled: Option<usize>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        // Dropping comes too late: the panic's message would be written to the screen that is about to vanish.
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        let backend = CrosstermBackend::new(BufWriter::with_capacity(64 << 10, io::stdout()));
        let screen = Self { terminal: Terminal::new(backend)?, titled: None };
        ENTERED.store(true, Ordering::SeqCst);
        enable_raw_mode()?;
        // Without bracketed paste, each `a` in pasted text would be an approval.
        // The first frame is drawn as a difference from a blank screen, which not every alternate screen is.
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All), EnableBracketedPaste, Print(SAVE_TITLE))?;
        Ok(screen)
    }

    pub fn show(&mut self, app: &mut App) -> io::Result<()> {
        if !ENTERED.load(Ordering::SeqCst) {
            return Err(io::Error::other("it was given back after a panic"));
        }
        queue!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        self.terminal.draw(|frame| {
            app.draw(frame);
            // Under NO_COLOR, crossterm turns each colour into a reset, which would also undo bold and reverse.
            if Colored::ansi_color_disabled_memoized() {
                frame
                    .buffer_mut()
                    .content
                    .iter_mut()
                    .for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
            }
        })?;
        let (out, waiting) = (self.terminal.backend_mut(), app.inbox.waiting());
        if self.titled.replace(waiting) != Some(waiting) {
            queue!(out, SetTitle(if waiting == 0 { "askup".into() } else { format!("({waiting}) askup") }))?;
        }
        if app.take_ring() {
            queue!(out, Print(RING))?;
        }
        execute!(out, EndSynchronizedUpdate)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        drop(self.terminal.show_cursor());
        restore();
    }
}

/// Errors are dropped, since the terminal may have hung up.
fn restore() {
    if ENTERED.swap(false, Ordering::SeqCst) {
        drop(disable_raw_mode());
        drop(execute!(
            io::stdout(),
            EndSynchronizedUpdate,
            Print(RESTORE_TITLE),
            DisableBracketedPaste,
            LeaveAlternateScreen,
            Show
        ));
    }
}
