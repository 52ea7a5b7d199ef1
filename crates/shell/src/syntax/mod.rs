//! Command text → a syntax tree.
//!
//! tree-sitter-bash finds the compound commands and substitutions. It splits words, here-documents and lists
//! differently from bash in places, so what lies between its keywords is read here by bash's own rules, and the two
//! readings must meet at every keyword. A line of simple commands has no such keyword, and never starts the grammar.

mod compound;
mod grammar;
mod heredoc;
mod list;
mod word;

use std::borrow::Cow;
use std::ops::Range;

use crate::limits;

/// Why text cannot be analysed, in plain words.
pub type Refusal = &'static str;

const INVALID: Refusal = "it is not valid shell syntax";
const AMBIGUOUS: Refusal = "shells could read it in more than one way";
pub const TOO_DEEP: Refusal = "it is nested more than 32 levels deep";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    /// `sh` may be bash or dash, so syntax on which they differ is refused.
    Posix,
}

pub struct Tree<'a> {
    pub script: Script<'a>,
    /// Indexed by [`Redirect::Heredoc`], since a body comes after the rest of its line.
    pub heredocs: Vec<Word<'a>>,
}

pub type Script<'a> = Vec<Command<'a>>;

pub struct Command<'a> {
    pub span: Range<usize>,
    pub form: Form<'a>,
    pub redirects: Vec<Redirect<'a>>,
    /// A `!` stands before the pipeline that this command starts.
    pub negated: bool,
    pub joint: Joint,
}

/// What follows a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Joint {
    Pipe,
    And,
    Or,
    Then,
    Background,
}

pub enum Form<'a> {
    Simple {
        assignments: Vec<Assignment<'a>>,
        words: Vec<Word<'a>>,
    },
    Group(Script<'a>),
    Subshell(Script<'a>),
    /// Conditions and bodies in turn, then the `else` body if there is one.
    If(Vec<Script<'a>>),
    While {
        condition: Script<'a>,
        body: Script<'a>,
    },
    For {
        name: &'a str,
        words: Option<Vec<Word<'a>>>,
        body: Script<'a>,
    },
    /// `for ((…))`
    Count {
        start: Vec<Piece<'a>>,
        each_time: Vec<Piece<'a>>,
        body: Script<'a>,
    },
    Case {
        words: Vec<Word<'a>>,
        arms: Vec<Script<'a>>,
    },
    Function {
        name: &'a str,
        body: Box<Command<'a>>,
    },
    /// `[[ … ]]`
    Test(Vec<Word<'a>>),
    /// `(( … ))`
    Arithmetic(Vec<Piece<'a>>),
}

pub struct Assignment<'a> {
    pub raw: &'a str,
    pub name: &'a str,
    /// One word, unless this is an array.
    pub values: Vec<Word<'a>>,
    /// Neither an array nor `+=`.
    pub replaces: bool,
}

pub enum Redirect<'a> {
    Read(Word<'a>),
    Write(Word<'a>),
    ReadWrite(Word<'a>),
    Heredoc(usize),
    Herestring(Word<'a>),
    /// Copies or closes a descriptor.
    Descriptor {
        is_input: bool,
    },
}

#[derive(Default)]
pub struct Word<'a> {
    pub raw: &'a str,
    /// Empty where `raw` needs no expansion or quote removal.
    pub pieces: Vec<Piece<'a>>,
}

pub enum Piece<'a> {
    /// Unquoted text, in which wildcards, braces and `~` are live.
    Bare(&'a str),
    Quoted(Cow<'a, str>),
    Variable {
        name: &'a str,
        quoted: bool,
    },
    /// A variable with an operator, as in `${a%.txt}`, and the pieces of its operand.
    Derived {
        name: &'a str,
        operand: Vec<Piece<'a>>,
        quoted: bool,
        /// Such as `:-` or `%`. It is empty for a subscript or a substring.
        operator: &'a str,
    },
    Substitution {
        script: Script<'a>,
        quoted: bool,
    },
    /// `<(…)` or `>(…)`
    Process(Script<'a>),
    Arithmetic(Vec<Piece<'a>>),
}

/// Parses `text`, which is itself `depth` levels down in another command.
pub fn parse(text: &str, dialect: Dialect, depth: usize) -> Result<Tree<'_>, Refusal> {
    if text.len() > limits::LENGTH {
        return Err("it is longer than 1 MiB");
    }
    if text.as_bytes().contains(&0) || (!text.is_ascii() && text.contains(char::REPLACEMENT_CHARACTER)) {
        return Err("it holds bytes that are not text");
    }
    let mut reader = Reader {
        whole: text,
        text,
        at: 0,
        depth,
        dialect,
        outline: None,
        heredocs: Vec::new(),
        awaited: Vec::new(),
        in_substitution: false,
    };
    let script = reader.list_to_end()?;
    Ok(Tree { script, heredocs: reader.heredocs })
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

/// The length of the variable name with which `text` starts, or 0.
pub fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}

struct Reader<'a> {
    whole: &'a str,
    /// The start of `whole`, up to the end of the here-document or backticks being read.
    text: &'a str,
    at: usize,
    depth: usize,
    dialect: Dialect,
    outline: Option<grammar::Outline>,
    heredocs: Vec<Word<'a>>,
    /// Here-documents whose bodies start after the next line break.
    awaited: Vec<heredoc::Awaited>,
    in_substitution: bool,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<u8> {
        self.peek_at(0)
    }

    fn peek_at(&self, ahead: usize) -> Option<u8> {
        self.text.as_bytes().get(self.at + ahead).copied()
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = self.rest().get(..length).unwrap_or_default();
        self.at += length;
        taken
    }

    /// Takes bytes while `wanted`, which must treat all non-ASCII bytes alike.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.rest().bytes().take_while(|byte| wanted(*byte)).count())
    }

    fn since(&self, start: usize) -> &'a str {
        self.text.get(start..self.at).unwrap_or_default()
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        if self.depth >= limits::NESTING {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads as if the text stopped at `end`.
    fn up_to<T>(&mut self, end: usize, read: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let text = self.text;
        self.text = text.get(..end).ok_or(INVALID)?;
        let result = read(self);
        self.text = text;
        result
    }

    fn require_bash(&self) -> Result<(), Refusal> {
        if self.dialect == Dialect::Bash { Ok(()) } else { Err("it gives `sh` syntax that only bash understands") }
    }
}
