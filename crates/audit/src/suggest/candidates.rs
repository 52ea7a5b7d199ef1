//! The rules that may be suggested.

use askup_policy::{is_secret, validate_rule};
use askup_shell::{Effects, Part, Risk, analyze, prefix_risk};
use askup_terms::Ruling;
use askup_text::conceal;
use foldhash::HashMap;

/// Words in a tool's name or a command that say it does what cannot be taken back.
const RASH_WORDS: &str = "delete remove drop destroy purge prune truncate reset wipe erase nuke flushall flushdb rebase kill terminate deploy publish";
/// Words that are as bad in a tool's name. In a command they are ordinary, and the policy knows what they run.
const RASH_TOOL_WORDS: &str = "merge exec execute eval evaluate shell run";

/// Programs for which no rule is suggested.
const RASH_PROGRAMS: [&str; 7] = ["rm", "kill", "pkill", "killall", "sudo", "doas", "su"];
/// Programs that get only exact rules, since other arguments could overwrite any file.
const OVERWRITERS: [&str; 8] = ["mv", "cp", "sed", "tee", "ln", "chmod", "chown", "rsync"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RuleId(usize);

struct Candidate {
    text: String,
    /// The next wider rule.
    wider: Option<RuleId>,
    vetoed: bool,
}

#[derive(Default)]
pub(super) struct Candidates {
    all: Vec<Candidate>,
    /// `None` for a rule that is not safe to suggest.
    ids: HashMap<String, Option<RuleId>>,
}

impl Candidates {
    /// Adds a rule and the wider ones above it, unless it is broad or destructive.
    pub fn add(&mut self, text: &str) -> Option<RuleId> {
        if let Some(id) = self.ids.get(text) {
            return *id;
        }
        let id = is_safe(text).then(|| {
            let wider = wider(text).and_then(|wider| self.add(&wider));
            self.all.push(Candidate { text: text.into(), wider, vetoed: false });
            RuleId(self.all.len() - 1)
        });
        *self.ids.entry(text.into()).or_insert(id)
    }

    pub fn text(&self, id: RuleId) -> &str {
        &self.all[id.0].text
    }

    /// Of two rules that save the same, the greater by this is taken.
    pub fn narrowness(&self, id: RuleId) -> impl Ord {
        (self.and_wider(id).count(), self.text(id))
    }

    fn and_wider(&self, id: RuleId) -> impl Iterator<Item = RuleId> {
        std::iter::successors(Some(id), |id| self.all[id.0].wider)
    }

    /// The rules that can stand in for this one and are not vetoed, the narrowest first.
    pub fn covering(&self, id: RuleId) -> impl Iterator<Item = RuleId> {
        self.and_wider(id).filter(|id| !self.all[id.0].vetoed)
    }

    pub fn veto_all_that_cover(&mut self, text: &str) {
        let mut next = self.add(text);
        while let Some(RuleId(index)) = next {
            self.all[index].vetoed = true;
            next = self.all[index].wider;
        }
    }
}

fn content<'a>(rule: &'a str, tool: &str) -> Option<&'a str> {
    rule.strip_prefix(tool)?.strip_prefix('(')?.strip_suffix(')')
}

/// The rule for editing the directory above, as long as that is inside the project and is not all of it.
fn wider(rule: &str) -> Option<String> {
    let path = content(rule, "Edit")?.strip_prefix("./")?;
    let (dir, _) = path.strip_suffix("/**").unwrap_or(path).rsplit_once('/')?;
    // Hidden directories hold what runs by itself, such as CI workflows and git hooks.
    (!dir.split('/').any(|name| name.starts_with('.'))).then(|| format!("Edit(./{dir}/**)"))
}

fn is_safe(rule: &str) -> bool {
    if !validate_rule(rule, Ruling::Allow).is_ok_and(|rule| rule.breadth().is_none()) || conceal(rule) != rule {
        return false;
    }
    // Running project code on the host and merging unseen work each take the person's own choice.
    if content(rule, "Unsandboxed").or(content(rule, "Merge")).is_some() {
        return false;
    }
    if let Some(command) = content(rule, "Bash") {
        return is_safe_command(command);
    }
    if let Some(path) = content(rule, "Read").or_else(|| content(rule, "Edit")) {
        return !is_secret(path.strip_suffix("/**").unwrap_or(path))
            && !path.strip_prefix('/').is_some_and(is_temporary);
    }
    let tool = rule.split('(').next().and_then(|name| name.rsplit("__").next()).unwrap_or(rule);
    !says_any(tool, RASH_WORDS) && !says_any(tool, RASH_TOOL_WORDS)
}

fn says_any(text: &str, listed: &str) -> bool {
    words(text).any(|word| listed.split(' ').any(|rash| rash.eq_ignore_ascii_case(word)))
}

/// The words of `delete_branch`, `delete-branch` or `deleteBranch`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let same_word = |before: &u8, after: &u8| !(before.is_ascii_lowercase() && after.is_ascii_uppercase());
    let pieces = name.split(|character: char| !character.is_ascii_alphabetic());
    pieces.flat_map(move |piece| piece.as_bytes().chunk_by(same_word)).filter_map(|word| str::from_utf8(word).ok())
}

/// An exact rule can be as destructive as a wide one: approving `git reset --hard` often does not make it safe.
fn is_safe_command(content: &str) -> bool {
    let (command, is_prefix) = content.strip_suffix(":*").map_or((content, false), |prefix| (prefix, true));
    let command = command.replace("\\(", "(").replace("\\)", ")").replace("\\\\", "\\");
    let is_safe_word = |word: &str| {
        let word = word.trim_matches(['\\', '"', '\'']);
        let program = word.rsplit('/').next().unwrap_or(word);
        !(RASH_PROGRAMS.contains(&program)
            || (is_prefix && OVERWRITERS.contains(&program))
            || is_secret(word)
            || is_temporary(word))
    };
    let is_safe_part = |part: &Part| {
        let reaches_any_host = is_prefix && !command.contains(' ') && part.effects.has(Effects::NETWORK);
        !reaches_any_host && !part.effects.has(Effects::DESTRUCTIVE | Effects::SECRETS)
    };
    !says_any(&command, RASH_WORDS)
        && command.split([' ', '=', '<']).all(is_safe_word)
        && analyze(&command, &askup_shell::Context { cwd: "/", home: Some("/"), checkout: None })
            .parts
            .iter()
            .all(is_safe_part)
        && (is_prefix || prefix_risk(&command) != Some(Risk::Destructive))
}

/// What lies there today says nothing of what will, and any user may put it there.
fn is_temporary(path: &str) -> bool {
    ["/tmp/", "/var/tmp/", "/private/", "/var/folders/", "/dev/shm/"].iter().any(|dir| path.starts_with(dir))
}
