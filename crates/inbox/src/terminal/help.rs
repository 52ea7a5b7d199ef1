use super::reader::{Reader, Subject};
use super::text::{BOLD, KEY, PLAIN, Paragraph, WARN, styled};

const SECTIONS: &[(&str, &[(&str, &str)])] = &[
    (
        "Answer the selection, or all that is marked",
        &[
            ("a", "allow; a question or a plan opens its form"),
            ("d  D", "deny; deny with a message"),
            ("A  N", "always or never: edit the rule, choose where it is saved"),
            ("e", "edit the input, then allow"),
            ("x", "stop the agent"),
            ("Shift+Tab", "choose the agent's mode"),
        ],
    ),
    (
        "Select",
        &[
            ("↑ ↓  j k", "move; also PgUp, PgDn, g and G"),
            ("Enter", "read it in full"),
            ("→ ←  l h", "unfold a group into its requests; fold it"),
            ("Space  *", "mark the row; mark all rows on screen"),
            ("/", "filter by agent, tool, directory or input"),
            ("Esc", "clear the marks, then the filter"),
        ],
    ),
    (
        "Steer the agent, in the Agents pane, the overview or its transcript",
        &[
            ("t", "its live transcript; G follows the end again"),
            ("f  i", "send a follow-up; interrupt it with one"),
            ("x  R", "stop it; resume it"),
            ("v  =", "review its work; compare the attempts at its task"),
        ],
    ),
    (
        "Review",
        &[
            ("[  ]", "previous and next file"),
            ("c  s", "comment on the line; send all comments as one message"),
            ("m  x", "merge; discard"),
            ("Tab", "next attempt"),
        ],
    ),
    (
        "Go",
        &[
            ("Tab", "between the requests and the agents with their output"),
            ("1  2", "inbox; recent denials, where r retries one"),
            ("3  4", "history, where / searches; overview"),
            ("+", "start a task"),
            ("q", "leave; requests go on waiting"),
        ],
    ),
];

/// The keys, after any problems in full, since the banner has room for little.
pub fn reader(problems: &[String]) -> Reader {
    let mut paragraphs: Vec<_> =
        problems.iter().flat_map(|text| [Paragraph::new(text, WARN), Paragraph::default()]).collect();
    for (heading, keys) in SECTIONS {
        paragraphs.push(Paragraph::new(*heading, BOLD));
        let line = |(key, text): &(&str, &str)| {
            Paragraph::after(styled(format!("  {key:<11}"), KEY), vec![styled(*text, PLAIN)])
        };
        paragraphs.extend(keys.iter().map(line).chain([Paragraph::default()]));
    }
    paragraphs.pop();
    Reader::new("Keys", paragraphs, Subject::Nothing)
}
