//! `askup diff`.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context as _;
use askup_text::visible;
use askup_worktree::{Diffstat, MAX_PATCH_BYTES};

use crate::output;

/// The most `+` and `-` signs on a line of a diffstat.
const MAX_BAR_WIDTH: u64 = 40;

const BOLD: &str = "\x1b[1m";
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const CYAN: &str = "\x1b[36m";
const RESET: &str = "\x1b[m";

/// Show an agent's unmerged work, uncommitted and untracked files included
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup diff lint
  askup diff --stat fix-1 fix-2 fix-3    # compare attempts")]
pub struct Diff {
    /// An agent's name, a worktree's id or a branch
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Show only the changed files and their line counts
    #[arg(long)]
    stat: bool,
    /// Do not use a pager on a terminal
    #[arg(long)]
    no_pager: bool,
}

impl Diff {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(status) = super::forward_to_host()? {
            return Ok(status);
        }
        let (is_terminal, is_person) = (io::stdout().is_terminal(), !askup_swarm::is_inside_agent());
        let has_color = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let text = crate::block_on(async {
            let registry = super::open_registry().await?;
            let mut text = Vec::new();
            for record in super::find_records(&registry, &self.names).await? {
                let diff = registry.diff(&record).await?;
                if self.names.len() > 1 {
                    writeln!(text, "{}", paint(&visible(&format!("# {}", record.agent)), BOLD, has_color))?;
                }
                let is_too_large = diff.patch.is_none();
                match diff.patch.filter(|_| !self.stat) {
                    Some(patch) if is_terminal => text.extend(format_patch(&patch, has_color).bytes()),
                    Some(patch) => text.extend(patch),
                    None => text.extend(format_diffstat(&diff.diffstat, has_color).bytes()),
                }
                if is_too_large && !self.stat {
                    let limit = MAX_PATCH_BYTES >> 20;
                    output::say(format!(
                        "the patch of {} is larger than {limit} MiB, so this is its diffstat",
                        record.agent
                    ));
                }
                // An agent that looks at a diff must not replace the person's review.
                if is_person {
                    registry.mark_reviewed(&record, &diff.tree)?;
                }
            }
            Ok(text)
        })?;
        // A pager can run commands, and for a sandboxed agent it would do so on the host.
        if is_terminal && is_person && !self.no_pager {
            show_in_pager(&text)?
        } else {
            io::stdout().write_all(&text)?
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn paint(text: &str, color: &str, has_color: bool) -> String {
    if has_color && !color.is_empty() && !text.is_empty() { format!("{color}{text}{RESET}") } else { text.into() }
}

/// Makes control characters visible, and colours the lines.
fn format_patch(patch: &[u8], has_color: bool) -> String {
    let mut is_header = true;
    let format_line = |line: &str| {
        is_header = line.starts_with("diff --git ") || is_header && !line.starts_with("@@");
        let color = match line.chars().next() {
            _ if is_header => BOLD,
            Some('@') => CYAN,
            Some('+') => GREEN,
            Some('-') => RED,
            _ => "",
        };
        paint(&line.split('\t').map(visible).collect::<Vec<_>>().join("\t"), color, has_color) + "\n"
    };
    String::from_utf8_lossy(patch).split_terminator('\n').map(format_line).collect()
}

fn format_diffstat(diffstat: &Diffstat, has_color: bool) -> String {
    let names = diffstat.files.iter().map(|file| {
        let old_path = file.old_path.as_ref().map(|path| format!("{path} => ")).unwrap_or_default();
        visible(&(old_path + &file.path)).into_owned()
    });
    let names: Vec<String> = names.collect();
    let name_width = names.iter().map(|name| askup_text::width(name)).max().unwrap_or_default();
    let max_count = diffstat.files.iter().map(|file| file.insertions + file.deletions).max().unwrap_or_default();
    let draw_bar =
        |sign: &str, count: u64| sign.repeat((count * MAX_BAR_WIDTH).div_ceil(max_count.max(MAX_BAR_WIDTH)) as usize);
    let mut text = String::new();
    for (name, file) in names.iter().zip(&diffstat.files) {
        let count = if file.is_binary { "binary".into() } else { (file.insertions + file.deletions).to_string() };
        let bar = paint(&draw_bar("+", file.insertions), GREEN, has_color)
            + &paint(&draw_bar("-", file.deletions), RED, has_color);
        let padding = " ".repeat(name_width - askup_text::width(name));
        text += format!(" {name}{padding} | {count:>0$} {bar}", max_count.to_string().len()).trim_end();
        text.push('\n');
    }
    format!("{text} {diffstat}\n")
}

/// Uses the pager that git would, with the same defaults.
fn show_in_pager(text: &[u8]) -> anyhow::Result<()> {
    let mut command = Command::new("sh");
    let script = r#"pager=$(git var GIT_PAGER) && command -v "${pager%% *}" >/dev/null || pager=cat; eval "$pager""#;
    command.args(["-c", script]).stdin(Stdio::piped());
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", "FRX");
    }
    let mut pager = command.spawn().context("cannot start the pager")?;
    // The reader may quit before the end.
    drop(pager.stdin.take().map(|mut input| input.write_all(text)));
    Ok(pager.wait().map(drop)?)
}
