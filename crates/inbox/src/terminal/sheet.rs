//! A request, laid out for the detail pane or the reader.

use std::time::Duration;

use askup_protocol::Timestamp;
use ratatui::style::Style;

use super::text::{ACCENT, BAD, BOLD, DIM, GOOD, NEEDS, PLAIN, Paragraph, Text, WARN, styled};
use crate::view::{self, Body, Detail, Form, LineKind, Question, Tone};

/// Where the requests of a batch come from. Either list may be only the start of a longer one.
pub struct Origins<'a> {
    pub agents: Vec<&'a str>,
    pub agent_count: usize,
    pub directories: Vec<&'a str>,
    pub directory_count: usize,
    /// Why some of them ask, where the first asks for another reason.
    pub other_grounds: Vec<&'a str>,
    /// From [`Inbox::list_warnings`](view::Inbox::list_warnings).
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Sheet {
    /// What must have been on screen before an approval: the input, where it runs and why it asks.
    pub essential: Vec<Paragraph>,
    pub rest: Vec<Paragraph>,
}

impl Sheet {
    /// `settles` is how many waiting requests the rules on offer would settle, if that is known.
    pub fn of(detail: &Detail, origins: &Origins, settles: Option<usize>, now: Timestamp) -> Self {
        let mut essential = match &detail.form {
            Some(Form::Questions { questions }) => questions.iter().flat_map(question).collect(),
            _ => body(&detail.body),
        };
        let warnings = origins.warnings.iter();
        essential.extend(warnings.map(|text| Paragraph::after(styled("! ", WARN), vec![styled(text, WARN.bold())])));
        essential.push(Paragraph::default());
        essential.push(fact(
            "in",
            [styled(listed(&folded(&origins.directories), origins.directory_count - origins.directories.len()), PLAIN)],
        ));
        let tone = if detail.person_only { WARN } else { PLAIN };
        essential.extend(detail.reasons.iter().map(|reason| fact("why", [styled(reason, tone)])));
        essential.extend(origins.other_grounds.iter().map(|ground| fact("some", [styled(*ground, WARN)])));

        let mut rest: Vec<_> = detail.notes.iter().map(|note| fact("note", [styled(note, WARN)])).collect();
        if !detail.rules.is_empty() {
            let settles = settles.map(|count| styled(format!("  settles {count} waiting"), DIM));
            rest.push(fact("rule", [styled(detail.rules.join(", "), ACCENT)].into_iter().chain(settles)));
        }
        if let Some(claim) = &detail.claim {
            rest.push(fact(
                "claim",
                [styled(format!("“{claim}”"), PLAIN.italic()), styled("  the agent's own words", DIM)],
            ));
        }
        let mut from =
            vec![styled(listed(&origins.agents.join(", "), origins.agent_count - origins.agents.len()), PLAIN)];
        if origins.agent_count == 1 {
            from.extend(detail.subagent.iter().map(|name| styled(format!(", for its sub-agent {name}"), PLAIN)));
            from.extend(detail.host.iter().map(|host| styled(format!(" on {host}"), PLAIN)));
            from.extend(detail.guest.then(|| styled("  a guest, which names itself", DIM)));
        }
        rest.push(fact("from", from));
        rest.extend(
            detail
                .holder
                .iter()
                .map(|holder| fact("held", [styled(format!("by {holder}, which may answer too"), PLAIN)])),
        );
        if let Some(left) = detail.deadline.map(|deadline| deadline.since(now) + Duration::from_millis(999)) {
            rest.push(fact("limit", [styled(format!("denied in {}", view::age(left)), WARN)]));
        }
        Self { essential, rest }
    }
}

pub fn fact(label: &str, spans: impl IntoIterator<Item = Text>) -> Paragraph {
    Paragraph::after(styled(format!("{label:<7}"), DIM), spans.into_iter().collect())
}

pub fn body(body: &Body) -> Vec<Paragraph> {
    render_lines(&body.lines)
}

/// Styles `spans`, with `base` for plain text.
pub fn style_spans(spans: &[view::Span], base: Style) -> Vec<Text> {
    let get_style = |tone| match tone {
        Tone::Plain => base,
        Tone::Label => DIM,
        Tone::Needs => NEEDS,
        Tone::Strong => base.bold(),
        Tone::Emphasis => base.italic(),
        Tone::Comment => base.dim().italic(),
        Tone::Code | Tone::Constant => ACCENT,
        Tone::Keyword => PLAIN.magenta(),
        Tone::Name => PLAIN.blue(),
        Tone::String => WARN,
    };
    spans.iter().map(|span| styled(&span.text, get_style(span.tone))).collect()
}

pub fn render_lines(lines: &[view::Line]) -> Vec<Paragraph> {
    let paragraph = |line: &view::Line| {
        let (gutter, text) = match line.kind {
            LineKind::Command | LineKind::Heading => (DIM, BOLD),
            LineKind::Added | LineKind::Passed => (GOOD, GOOD),
            LineKind::Removed => (BAD, BAD),
            LineKind::Cut | LineKind::Warning => (WARN, WARN),
            _ => (DIM, PLAIN),
        };
        let spans = style_spans(&line.spans, text);
        Paragraph { gutter: Text::styled(line.kind.gutter(), gutter), hanging: Text::styled("↳ ", DIM), spans }
    };
    lines.iter().map(paragraph).collect()
}

fn question(question: &Question) -> Vec<Paragraph> {
    let options = question.options.iter().map(|item| option("  ○ ", &item.label, &item.description, PLAIN));
    [Paragraph::after(styled("? ", ACCENT), vec![styled(&question.question, BOLD)])]
        .into_iter()
        .chain(options)
        .collect()
}

pub fn option(gutter: &str, label: &str, description: &str, style: Style) -> Paragraph {
    Paragraph::after(styled(gutter, style), vec![styled(label, style), styled(format!("  {description}"), DIM)])
}

fn listed(items: &str, more: usize) -> String {
    if more == 0 { items.into() } else { format!("{items} … and {more} more") }
}

/// Sorted directories, with a parent that all share written once: `/work/{a, b}`.
fn folded(directories: &[&str]) -> String {
    let [first, .., last] = directories else { return directories.concat() };
    let shared = first.bytes().zip(last.bytes()).take_while(|(one, other)| one == other).count();
    let parent = first.as_bytes()[..shared].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let names: Option<Vec<_>> = directories.iter().map(|directory| directory.strip_prefix(&first[..parent])).collect();
    match names.filter(|_| parent > 1) {
        Some(names) => format!("{}{{{}}}", &first[..parent], names.join(", ")),
        None => directories.join(", "),
    }
}
