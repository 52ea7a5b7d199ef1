//! What tree-sitter-bash makes of a text: where each compound command and substitution has its keywords.

use std::cell::RefCell;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::{AMBIGUOUS, INVALID, Reader, Refusal, TOO_DEEP};
use crate::limits;

/// A backstop for text on which the grammar is slower than the checks before it foresee.
const PATIENCE: Duration = Duration::from_secs(3);

/// Brackets in quotes count too, so this is far above the real limit on nesting.
const OPEN_BRACKETS: usize = 1024;

thread_local! {
    static PARSER: RefCell<Option<Parser>> = RefCell::new({
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().map(|()| parser)
    });
}

pub type Keywords = std::vec::IntoIter<Range<usize>>;

/// The keywords of each construct, by the offset of its first.
pub struct Outline(foldhash::HashMap<usize, Vec<Range<usize>>>);

impl Outline {
    fn of(text: &str) -> Result<Self, Refusal> {
        let tree = parse(text)?;
        let mut constructs = foldhash::HashMap::default();
        for node in nodes(&tree).filter(|node| is_construct(node.kind())) {
            let mut keywords = Vec::new();
            collect_keywords(node, &mut keywords);
            // Inside quotes, the grammar counts the blanks before `$(` as part of it.
            if let Some(first) = keywords.first_mut() {
                first.start = first.end - text.get(first.clone()).ok_or(AMBIGUOUS)?.trim_ascii_start().len();
                constructs.insert(first.start, keywords);
            }
        }
        Ok(Self(constructs))
    }
}

impl Reader<'_> {
    /// The keywords of the construct that starts here.
    pub(super) fn keywords(&mut self) -> Result<Keywords, Refusal> {
        let outline = match &mut self.outline {
            Some(outline) => outline,
            none => none.insert(Outline::of(self.whole)?),
        };
        outline.0.remove(&self.at).map(Vec::into_iter).ok_or(AMBIGUOUS)
    }

    /// Steps over the grammar's next keyword, which must be where bash's rules have led.
    pub(super) fn keyword(&mut self, keywords: &mut Keywords) -> Result<&str, Refusal> {
        match keywords.next() {
            Some(keyword) if keyword.start == self.at && keyword.end <= self.text.len() => Ok(self.take(keyword.len())),
            _ => Err(AMBIGUOUS),
        }
    }
}

fn is_construct(kind: &str) -> bool {
    matches!(
        kind,
        "if_statement"
            | "while_statement"
            | "for_statement"
            | "c_style_for_statement"
            | "case_statement"
            | "compound_statement"
            | "subshell"
            | "test_command"
            | "command_substitution"
            | "process_substitution"
    )
}

fn collect_keywords(node: Node<'_>, keywords: &mut Vec<Range<usize>>) {
    for child in node.children(&mut node.walk()) {
        match child.kind() {
            "elif_clause" | "else_clause" | "do_group" | "case_item" => collect_keywords(child, keywords),
            "if" | "then" | "elif" | "else" | "fi" | "while" | "until" | "for" | "do" | "done" | "case" | "esac"
            | "{" | "}" | "(" | ")" | "((" | "))" | "[[" | "]]" | "$(" | "<(" | ">(" => {
                keywords.push(child.byte_range())
            }
            _ => {}
        }
    }
}

/// Every node, parents first, without recursion.
fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = tree.walk();
    std::iter::successors(Some(tree.root_node()), move |_| {
        if !cursor.goto_first_child() {
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return None;
                }
            }
        }
        Some(cursor.node())
    })
}

fn parse(text: &str) -> Result<Tree, Refusal> {
    check_size(text)?;
    let started = Instant::now();
    let mut refusal = INVALID;
    let mut progress = |state: &ParseState| {
        if started.elapsed() > PATIENCE {
            refusal = "it takes too long to parse";
        } else if !state.has_error() {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(())
    };
    let tree = PARSER.with_borrow_mut(|parser| {
        let parser = parser.as_mut()?;
        // A parse that was cut short would otherwise be resumed.
        parser.reset();
        let options = ParseOptions::new().progress_callback(&mut progress);
        parser.parse_with_options(&mut |at, _| text.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
    });
    tree.filter(|tree| !tree.root_node().has_error()).ok_or(refusal)
}

/// Refuses at once what would keep the grammar busy: its cost is quadratic in the length of a pipeline.
fn check_size(text: &str) -> Result<(), Refusal> {
    let (mut open, mut stages, mut last) = (0_usize, 0, b' ');
    for byte in text.bytes() {
        match byte {
            b'(' | b'{' => open += 1,
            b')' | b'}' => open = open.saturating_sub(1),
            b'|' => stages += 1,
            b'\n' if !matches!(last, b'|' | b'\\') => stages = 0,
            b';' => stages = 0,
            _ => {}
        }
        if open > OPEN_BRACKETS {
            return Err(TOO_DEEP);
        }
        if stages >= limits::PIPELINE {
            return Err("it has a pipeline of more than 256 commands");
        }
        if !byte.is_ascii_whitespace() {
            last = byte;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::{self, Dialect, Form};

    /// A line of simple commands is read without the grammar, and must come out as the grammar would have it.
    #[test]
    fn plain_lists_are_read_as_the_grammar_reads_them() {
        const NAMES: &[&str] = &["ls", "git", "./run.sh", "'my tool'", "a\"b\"", "/bin/cat"];
        const WORDS: &[&str] = &[
            "-l",
            "--a=b",
            "x.txt",
            "'a; b'",
            "\"a | $b\"",
            "$x",
            "${y}",
            "*.rs",
            "a\\ b",
            "é",
            "\"it's\"",
            "a#b",
            "~/x",
            "HEAD~1",
            "''",
            "$'a\\n'",
            "\"a\\\"b\"",
            "5",
            "done",
            "a'b'\"c\"",
        ];
        const REDIRECTS: &[&str] = &["", "", "", " > out", " 2>&1", " >>log 2>/dev/null", " < in", " &> all"];
        const JOINTS: &[&str] = &[" && ", " || ", " | ", "; ", " & ", "&&", "|", ";", " &&\n  ", "; # note; x\n"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
            let mut text = String::new();
            for index in 0..3 {
                text += if index == 0 { "" } else { pick(JOINTS) };
                text += pick(&["", "", "A=1 ", "A='x y' B=$c "]);
                text += pick(NAMES);
                for _ in 0..pick(&["", "1", "12", "1234"]).len() {
                    text += pick(&[" ", " ", "\t", " \\\n  "]);
                    text += pick(WORDS);
                }
                text += pick(REDIRECTS);
            }
            let read = syntax::parse(&text, Dialect::Bash, 0).unwrap();
            let ours = read.script.iter().map(|command| match &command.form {
                Form::Simple { assignments, words } => {
                    assignments.iter().map(|a| a.raw).chain(words.iter().map(|word| word.raw)).collect::<Vec<_>>()
                }
                _ => panic!("{text:?} is not simple"),
            });
            let tree = parse(&text).unwrap_or_else(|refusal| panic!("{text:?}: {refusal}"));
            let theirs = nodes(&tree).filter(|node| node.kind() == "command").map(|node| {
                node.named_children(&mut node.walk()).map(|child| &text[child.byte_range()]).collect::<Vec<_>>()
            });
            assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>(), "{text:?}");
        }
    }
}
