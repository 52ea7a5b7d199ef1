//! `askup replay`.

use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use askup_audit::{Change, Fate, Line, Secrets};
use askup_inbox::view::count;
use askup_policy::{Places, Store};
use askup_terms::Ruling;
use askup_text::{truncate, visible};
use serde::Serialize;

use super::{FilterFlags, SecretsFlag, history, summary};
use crate::output;

/// More output than this waits in a file, behind the changes that come first.
const HELD_IN_MEMORY: usize = 8 << 20;

/// Show which past verdicts a settings file would change
///
/// Each request is judged again with its recorded mode and run rules. What a person denied or edited and would now be allowed
/// comes first, and makes the exit status 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup replay --settings proposed.json
  askup replay --settings .askup/settings.json --dir . --since 30d")]
pub struct Args {
    /// The file to try, in place of each run's --settings or else of the project's [default: the settings as they are now]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secrets: SecretsFlag,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Changed<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    verdict: Ruling,
    verdict_reason: &'a str,
    allows_refused: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (file, filter) = (args.settings.map(std::path::absolute).transpose()?, args.filter.resolve()?);
    let section =
        |heading| Section { heading, lines: BufWriter::new(tempfile::spooled_tempfile(HELD_IN_MEMORY)), count: 0 };
    let mut sections = ["Would now allow what a person refused:", "Would be judged differently:"].map(section);
    let replayed = history(true)?.replay(&Store::new(Places::from_env()), file.as_deref(), &filter, |change| {
        let section = &mut sections[usize::from(!change.allows_what_a_person_refused())];
        section.count += 1;
        anyhow::Ok(print(&mut section.lines, &change, args.json, args.secrets.get())?)
    })?;
    let [refused, others] = sections.each_ref().map(|section| section.count);
    let mut out = io::stdout().lock();
    for Section { heading, lines, .. } in sections.into_iter().filter(|section| section.count > 0) {
        if !args.json {
            writeln!(out, "{heading}")?;
        }
        let mut lines = lines.into_inner()?;
        lines.rewind()?;
        io::copy(&mut lines, &mut out)?;
    }
    output::say(match (refused, refused + others, count(replayed.judged as usize, "request")) {
        (_, 0, all) => format!("no change in {all}"),
        (0, changed, all) => format!("{changed} of {all} would change"),
        (_, changed, all) => {
            format!("{changed} of {all} would change; a person refused {refused} that would now be allowed")
        }
    });
    if let Some((skipped, cause)) = replayed.skipped {
        anyhow::bail!(
            "{} could not be judged: {cause}; a filter such as --dir or --since can leave them out",
            count(skipped as usize, "request")
        );
    }
    Ok(output::status(refused == 0))
}

struct Section {
    heading: &'static str,
    lines: BufWriter<tempfile::SpooledTempFile>,
    count: u64,
}

fn print(out: &mut impl Write, change: &Change, as_json: bool, secrets: Secrets) -> io::Result<()> {
    let (entry, verdict, reason) = (&change.entry, change.verdict, secrets.text(&change.reason));
    if as_json {
        let allows_refused = change.allows_what_a_person_refused();
        return crate::output::json_line(
            out,
            &Changed { line: Line::of(entry, secrets), verdict, verdict_reason: &reason, allows_refused },
        );
    }
    let (request, call) = (&entry.request, summary(entry, secrets).to_string());
    let then = entry
        .decision()
        .map_or_else(|| Fate::of(entry).name().into(), |decision| format!("{} by {}", decision.behavior, decision.by));
    writeln!(
        out,
        "{:>7}  {:>5} → {verdict:5}  {}  {}",
        request.ticket,
        entry.ruling,
        visible(&request.asker.name),
        truncate(&call, 120)
    )?;
    writeln!(out, "{:24}then {then}; now {}", "", visible(&reason))
}
