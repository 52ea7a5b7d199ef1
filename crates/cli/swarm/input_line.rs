//! A line of input that stays below the output on a terminal. Elsewhere it reads lines from standard input.

use std::io::{self, IsTerminal, Write};

use askup_text::{visible, width};
use crossterm::cursor::MoveToColumn;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyCode, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{execute, queue};
use futures_util::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};

pub enum Input {
    Line(String),
    Closed,
}

pub enum InputLine {
    Terminal(Editor),
    Stream(Lines<BufReader<Box<dyn AsyncRead + Unpin>>>),
}

/// Keeps the terminal in raw mode until it is dropped.
pub struct Editor {
    prompt: String,
    text: String,
    events: EventStream,
}

impl InputLine {
    pub fn open(prompt: String) -> io::Result<Self> {
        if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(Self::Stream(BufReader::new(crate::stdin()).lines()));
        }
        terminal::enable_raw_mode()?;
        let editor = Editor { prompt, text: String::new(), events: EventStream::new() };
        execute!(io::stdout(), EnableBracketedPaste)?;
        editor.draw()?;
        Ok(Self::Terminal(editor))
    }

    /// It is cancel safe.
    pub async fn read(&mut self) -> io::Result<Input> {
        match self {
            Self::Terminal(editor) => editor.read().await,
            Self::Stream(lines) => Ok(lines.next_line().await?.map_or(Input::Closed, Input::Line)),
        }
    }

    /// `line` must be safe for a terminal.
    pub fn print_line(&self, line: &str) -> io::Result<()> {
        let Self::Terminal(editor) = self else { return writeln!(io::stdout(), "{line}") };
        queue!(io::stdout(), MoveToColumn(0), Clear(ClearType::CurrentLine), Print(line), Print("\r\n"))?;
        editor.draw()
    }
}

impl Editor {
    async fn read(&mut self) -> io::Result<Input> {
        while let Some(event) = self.events.next().await.transpose()? {
            let mut line = None;
            match event {
                Event::Paste(text) => self.text.push_str(&text.replace("\r\n", "\n").replace('\r', "\n")),
                Event::Key(key) => match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('c' | 'd'), true) => break,
                    (KeyCode::Char('u'), true) => self.text.clear(),
                    (KeyCode::Char('w'), true) => {
                        self.text.truncate(self.text.trim_end().rfind(' ').map_or(0, |index| index + 1))
                    }
                    (KeyCode::Char(character), false) => self.text.push(character),
                    (KeyCode::Backspace, _) => _ = self.text.pop(),
                    (KeyCode::Enter, _) => line = Some(std::mem::take(&mut self.text)),
                    _ => {}
                },
                _ => {}
            }
            self.draw()?;
            if let Some(line) = line {
                return Ok(Input::Line(line));
            }
        }
        Ok(Input::Closed)
    }

    /// Draws as much of the end of the line as fits in one row.
    fn draw(&self) -> io::Result<()> {
        let column_count = usize::from(terminal::size()?.0);
        let line = format!("{}{}", self.prompt, visible(&self.text));
        let suffixes = line.char_indices().rev().map(|(index, _)| &line[index..]);
        let suffix = suffixes.take_while(|suffix| width(suffix) < column_count).last().unwrap_or_default();
        execute!(io::stdout(), MoveToColumn(0), Clear(ClearType::CurrentLine), Print(suffix))
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        drop(execute!(io::stdout(), MoveToColumn(0), Clear(ClearType::CurrentLine), DisableBracketedPaste));
        drop(terminal::disable_raw_mode());
    }
}
