//! The commands that start, watch and end agents.

mod agents;
mod attach;
mod control;
mod detach;
mod follow;
mod input_line;
mod internal;
mod live;
mod logs;
mod messages;
mod run;
mod spawn;
mod summary;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;

pub use agents::Agents;
use askup_runner::log::LineSplitter;
pub use attach::Attach;
pub use control::{Stop, Wait};
pub use internal::{Runner, SpawnService};
pub use logs::Logs;
pub use messages::{Recv, Send};
pub use run::{Resume, Run};
pub use spawn::Spawn;

#[derive(clap::Args)]
#[command(next_help_heading = "Budget")]
struct BudgetFlags {
    /// Pause and ask for more after this many input and output tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU64>,
    /// The same in US dollars, for vendors that report a cost
    #[arg(long, value_name = "USD")]
    max_cost_usd: Option<f64>,
}

impl BudgetFlags {
    fn build_budget(&self) -> anyhow::Result<askup_protocol::Budget> {
        askup_swarm::build_budget(self.max_tokens, self.max_cost_usd).map_err(anyhow::Error::msg)
    }
}

/// Passes on what an agent wrote: unchanged to a pipe or a file, and made safe for a terminal.
struct Echo<W> {
    out: W,
    lines: Option<LineSplitter>,
}

impl<W: Write + IsTerminal> Echo<W> {
    fn new(out: W) -> Self {
        Self { lines: out.is_terminal().then(LineSplitter::default), out }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.lines {
            Some(lines) => lines.push(bytes, |line| writeln!(self.out, "{line}"))?,
            None => self.out.write_all(bytes)?,
        }
        self.out.flush()
    }

    /// Copies all that `reader` has now.
    fn copy_from(&mut self, reader: &mut impl io::Read) -> io::Result<()> {
        let mut chunk = vec![0; 64 << 10];
        while let length @ 1.. = reader.read(&mut chunk)? {
            self.write(&chunk[..length])?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.lines.map_or(Ok(()), |mut lines| lines.finish(|line| writeln!(self.out, "{line}")))
    }
}

/// Writes rows in aligned columns, leaving out a column that has only its heading.
pub(crate) fn write_table<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    let widest =
        |column: usize| rows.iter().map(|row| askup_text::width(&row[column])).max().filter(|width| *width > 0);
    let widths: Vec<_> =
        (0..N).filter_map(|column| Some((column, widest(column)?.max(heading[column].len())))).collect();
    for row in [heading.map(String::from)].iter().chain(rows) {
        let padded = |(column, width): &(usize, usize)| {
            format!("{}{}", row[*column], " ".repeat(width + 2 - askup_text::width(&row[*column])))
        };
        writeln!(out, "{}", widths.iter().map(padded).collect::<String>().trim_end())?;
    }
    Ok(())
}

#[derive(clap::Args)]
struct WorktreeFlags {
    /// Work in a worktree that starts from this revision instead of HEAD
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Work in a worktree, and run this shell command there first
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// Work in a worktree, and merge only if this shell command passes
    #[arg(long, value_name = "CMD")]
    verify: Option<String>,
}
