//! What judging a call yields.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use askup_terms::{HostAccess, Mode, Ruling, Source};

/// The policy's answer to a call, after the mode's own conversions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub ruling: Ruling,
    /// One line that names what decided: the rule and its file, the check, or the mode.
    pub reason: String,
    pub cause: Cause,
    /// The narrowest reusable rules that together allow this call. Empty if no rule that is safe to save would.
    pub suggestions: Vec<String>,
    /// A shell command's parts, roughly in the order in which they run. Empty for other tools.
    pub parts: Vec<Part>,
    /// The ask goes to auto mode's classifier: every level that asks is in `auto`, and the model may settle the cause.
    pub to_classifier: bool,
    /// The `prompt:` rules to check. Deny and ask descriptions come with an allow or an ask, and must be checked
    /// before any allow is final. Allow descriptions come only with [`Cause::NoRule`], and only those that every
    /// level that asks has.
    pub descriptions: Vec<Description>,
    /// What an allow permits outside the agent's sandbox. Empty for a deny.
    pub host_access: HostAccess,
    /// Each concurrency rule that matches a part of the call, with its slot count, sorted by rule. Empty for a deny.
    pub concurrency: Vec<(String, u32)>,
    pub(crate) exposes_secret: bool,
}

impl Verdict {
    pub(crate) fn new(ruling: Ruling, cause: Cause, reason: String) -> Self {
        let (suggestions, parts, to_classifier, descriptions, host_access, concurrency, exposes_secret) =
            Default::default();
        Self {
            ruling,
            reason,
            cause,
            suggestions,
            parts,
            to_classifier,
            descriptions,
            host_access,
            concurrency,
            exposes_secret,
        }
    }

    /// Returns the verdict for a call that could not be evaluated, which only a person may allow.
    pub fn unevaluated(reason: String) -> Self {
        Self::new(Ruling::Ask, Cause::Safety { model_may_settle: false }, reason)
    }

    /// Returns the verdict for an action that consists of both calls: the stricter one, or `second` if they are
    /// equally strict, with the deny and ask descriptions of both.
    pub fn combine(first: Self, second: Self) -> Self {
        // A mode's deny can be lifted, so it must not replace a rule's.
        let get_rank = |verdict: &Self| {
            let is_rule = verdict.deny_rule().is_some();
            (verdict.ruling, verdict.is_final_deny(), is_rule, verdict.needs_person(), !verdict.to_classifier)
        };
        let (mut verdict, other) = if get_rank(&first) > get_rank(&second) { (first, second) } else { (second, first) };
        let guards = other.descriptions.into_iter().filter(|description| description.rule.ruling != Ruling::Allow);
        verdict.descriptions.extend(guards);
        verdict
    }

    /// Returns whether this is a deny other than `dontAsk` mode's conversion of an ask.
    pub fn is_final_deny(&self) -> bool {
        self.ruling == Ruling::Deny && self.cause != Cause::Mode(Mode::DontAsk)
    }

    /// Returns whether a part that asks touches a file that usually holds secrets, or prints secrets itself.
    pub fn exposes_secret(&self) -> bool {
        self.exposes_secret
    }

    /// Whether this is an ask that no agent, allow description or model may settle.
    pub fn needs_person(&self) -> bool {
        self.ruling == Ruling::Ask && !self.cause.model_may_settle()
    }

    /// Whether this is an ask that merely has no rule.
    pub fn is_open(&self) -> bool {
        self.cause == Cause::NoRule
    }

    /// The deny rule that refused the call, if one did.
    pub fn deny_rule(&self) -> Option<&Citation> {
        self.cause.rule().filter(|_| self.ruling == Ruling::Deny)
    }
}

/// The step of the evaluation that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A rule with the verdict's own ruling. Where several allow rules were needed, this is the first.
    Rule(Citation),
    /// Asks: this deny or ask rule could cover something that cannot be known before the call runs.
    CouldMatch(Citation),
    /// Denies or asks: the tool's own check, or input that lacks what the tool needs.
    ToolCheck,
    /// Asks: the tool exists to talk to a person.
    Interactive,
    /// Asks: a safety check.
    Safety { model_may_settle: bool },
    /// Asks: nothing allows the call.
    NoRule,
    /// `plan` or `dontAsk` denies; `acceptEdits`, `auto` or `bypassPermissions` allows.
    Mode(Mode),
    /// Allows: the call only reads inside the working directories, keeps notes, or starts an agent that is judged too.
    ReadOnly,
    /// Allows: the command will run in the sandbox.
    Sandbox,
}

impl Cause {
    pub fn rule(&self) -> Option<&Citation> {
        if let Self::Rule(citation) | Self::CouldMatch(citation) = self { Some(citation) } else { None }
    }

    pub(crate) fn model_may_settle(&self) -> bool {
        matches!(self, Self::NoRule | Self::Safety { model_may_settle: true })
    }
}

/// A rule and its home.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Citation {
    pub ruling: Ruling,
    /// As it was written.
    pub rule: String,
    pub source: Source,
    /// A file's path, or a flag.
    pub origin: Arc<str>,
}

impl Citation {
    /// "the deny rule Bash(rm:*) in /p/.askup/settings.json (projectSettings)"
    fn words(&self) -> [&str; 9] {
        let Self { ruling, rule, source, origin } = self;
        ["the ", ruling.name(), " rule ", rule, " in ", origin, " (", source.name(), ")"]
    }

    /// `lead`, a space and the citation. Most verdicts need one, and this is several times quicker than formatting.
    pub(crate) fn after(&self, lead: &str) -> String {
        let words = self.words();
        let mut text = String::with_capacity(lead.len() + 1 + words.iter().map(|word| word.len()).sum::<usize>());
        text.extend([lead, " "].into_iter().chain(words));
        text
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.words().iter().try_for_each(|word| formatter.write_str(word))
    }
}

/// One command of a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Bytes of the input's `command`.
    pub span: Range<usize>,
    pub ruling: Ruling,
    /// A predicate whose subject is the part: "only reads".
    pub reason: String,
}

/// A `prompt:` rule that applies to the call's tool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    /// What follows `prompt:`.
    pub text: String,
    /// Its `ruling` is what a match means.
    pub rule: Citation,
}
