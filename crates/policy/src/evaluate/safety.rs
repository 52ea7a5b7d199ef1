//! The checks that no rule and no mode overrides.

use askup_shell::{Access, PathUse, Target};

use super::clearance::is_destructive;
use super::files::{FileUse, Reach};
use super::matching::is_write;
use super::request::Step;
use super::{Finding, verb};
use crate::policy::Policy;
use crate::sensitive::{self, Protection};
use crate::{Cause, path};

/// The commands that an agent uses for itself. The leader judges each by who is asking.
const WORKER_COMMANDS: &[&str] = &[
    "wait", "pass", "status", "exec", "ask", "check", "send", "recv", "spawn", "agents", "pending", "worker", "schema",
    "help", "diff",
];

pub(super) fn check(step: &Step, line: &str, policy: &Policy) -> Option<Finding> {
    let alarm = |reason: String, model_may_settle| Finding::ask(Cause::Safety { model_may_settle }, reason);
    if let Some(part) = &step.command {
        if part.spellings.iter().any(|spelling| is_approver_command(&spelling.text)) {
            return Some(alarm("is one of askup's own commands for approvers".into(), false));
        }
        let names_state = |text: &str| text.contains("$ASKUP_DIR") || text.contains("${ASKUP_DIR");
        if line.get(part.span.clone()).is_some_and(names_state) {
            return Some(alarm("uses askup's own state".into(), false));
        }
        if part.paths.iter().any(could_remove_root) {
            return Some(alarm("removes the root or home directory if a variable is empty".into(), false));
        }
        if let Some(directory) = part.paths.iter().find_map(|usage| find_emptied_directory(usage, policy)) {
            return Some(alarm(format!("removes whatever a wildcard matches in {directory}"), false));
        }
    }
    if let Some(word) = step.command.iter().flat_map(|part| &part.paths).find_map(computed_hazard) {
        let word = askup_text::excerpt(word, 60);
        return Some(alarm(format!("changes `{word}`, which could run code later or change permissions"), false));
    }
    // `git checkout OLD -- .claude` overwrites what it only names.
    let is_at_risk = |file: &&FileUse| {
        let form = &file.place.given;
        file.access == Access::Mention
            && path::file_name(form) != "HEAD"
            && sensitive::protection(form) == Some(Protection::RunsLater)
    };
    if is_destructive(step)
        && let Some(file) = step.touched.files.iter().find(is_at_risk)
    {
        let reason = format!("could change {}, which could run code later or change permissions", file.place.given);
        return Some(alarm(reason, false));
    }
    let hazards = step.touched.files.iter().filter_map(|file| Some((file, hazard(file, policy)?)));
    let (file, (what, model_may_settle)) = hazards.min_by_key(|(_, (_, model_may_settle))| *model_may_settle)?;
    Some(alarm(format!("{} {}, {what}", verb(file.access), file.place.given), model_may_settle))
}

/// As in `rm -rf "$DIR"/*` or `rm -rf ~/$DIR`.
fn could_remove_root(usage: &PathUse) -> bool {
    let (Access::Remove, Target::Unknown(word)) = (usage.access, &usage.target) else { return false };
    let word = word.replace(['"', '{', '}'], "");
    let is_variable = |name: &str| {
        name.strip_prefix('$')
            .is_some_and(|name| name.chars().all(|character| character.is_alphanumeric() || character == '_'))
    };
    let Some((first, rest)) = word.split_once('/') else { return false };
    if matches!(first, "" | "~" | "$HOME") {
        rest.split('/').all(|name| matches!(name, "" | "*" | ".*") || is_variable(name))
    } else {
        is_variable(first) && matches!(rest, "" | "*" | ".*")
    }
}

/// Returns the root or home directory if `usage` removes a pattern such as `~/.*` or `/[a-z]*` that spans its entries.
fn find_emptied_directory<'a>(usage: &PathUse, policy: &'a Policy) -> Option<&'a str> {
    let (Access::Remove, Target::Glob { pattern, .. }) = (usage.access, &usage.target) else { return None };
    let pattern = path::normalize(&pattern.replace('\\', ""));
    policy.home.iter().flat_map(|home| home.forms()).chain(["/"]).find(|directory| {
        let name = path::below(&pattern, directory).and_then(|rest| rest.split('/').next()).unwrap_or("");
        // `~/*.log` selects by extension.
        name.trim_start_matches('.').starts_with(['*', '?', '[']) && name.ends_with(['*', '?', ']'])
    })
}

/// Returns whether removing `form` would break the operating system or take a whole service's or user's data.
fn is_system_path(form: &str) -> bool {
    let names: Vec<&str> = path::names(form).take(5).collect();
    match names[..] {
        ["usr", "local" | "src" | "share", _, _, ..] | ["dev", "shm", _, ..] => false,
        [
            "bin" | "sbin" | "lib" | "lib32" | "lib64" | "libx32" | "boot" | "etc" | "usr" | "dev" | "proc" | "sys",
            ..,
        ] => true,
        ["var" | "opt" | "srv" | "home" | "mnt" | "media" | "run", _] | ["var", "lib", _] => true,
        _ => false,
    }
}

fn is_block_device(form: &str) -> bool {
    let prefixes = ["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "md", "dm-", "mapper/", "disk"];
    form.strip_prefix("/dev/").is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// A computed path whose written part is protected wherever it starts, as in `> "$DIR/.bashrc"` or `rm -rf .*`.
fn computed_hazard(usage: &PathUse) -> Option<&str> {
    let Target::Unknown(word) = &usage.target else { return None };
    let form = ["/", &word.replace(['"', '\''], "")].concat();
    let is_protected = form == "/.*" || sensitive::protection(&form) == Some(Protection::RunsLater);
    (is_write(usage.access) && is_protected).then_some(word)
}

fn is_approver_command(text: &str) -> bool {
    let Some(arguments) = text.strip_prefix("askup ") else { return false };
    let mut words = arguments.split(' ');
    match words.next().unwrap_or("") {
        "-h" | "--help" | "-V" | "--version" => false,
        "rules" => words.any(|word| !matches!(word, "list" | "--json")),
        "worktrees" => words.any(|word| word != "--json"),
        command => !WORKER_COMMANDS.contains(&command),
    }
}

/// What the file is, and whether the model may settle its use.
fn hazard(file: &FileUse, policy: &Policy) -> Option<(&'static str, bool)> {
    let forms = file.place.forms();
    if forms.clone().any(|form| is_state(form, policy)) {
        return Some(("which is askup's own state", false));
    }
    if !is_write(file.access) || forms.clone().all(|form| policy.is_plan_file(form) || policy.is_memory_file(form)) {
        return None;
    }
    if forms.clone().any(is_block_device) {
        return Some(("which is a disk", false));
    }
    let is_outside = |form: &&str| !policy.working.iter().any(|working| working.holds(form));
    if file.access == Access::Remove && forms.clone().filter(is_outside).any(is_system_path) {
        return Some(("which is part of the operating system", false));
    }
    if file.access == Access::Remove && file.whole_tree {
        let mut vital = policy.working.iter().chain(&policy.home).flat_map(|dir| dir.forms());
        let takes = |kept: &str| forms.clone().any(|form| path::is_within(kept, form));
        if vital.any(takes) || forms.clone().any(|form| path::parent(form) == "/") {
            return Some(("which is or holds a root, home or working directory", false));
        }
        if policy.own_files.iter().chain(&policy.state).any(|own| own.forms().any(takes)) {
            return Some(("which is or holds askup's settings, hooks or state", false));
        }
    }
    if policy.own_files.iter().any(|own| forms.clone().any(|form| own.holds(form))) {
        return Some(("which is among askup's settings and hooks", false));
    }
    // Removing `node_modules` is no attack on the `.vscode` of some package in it.
    let is_incidental = |form: &str| {
        let top = policy.working.iter().chain(&policy.home).filter_map(|dir| path::below(form, &dir.given));
        file.access == Access::Remove
            && file.reach == Reach::Visited
            && !top.into_iter().any(|rest| rest.starts_with('.'))
    };
    match forms.filter(|form| !is_incidental(form)).filter_map(sensitive::protection).max()? {
        Protection::Internal => Some(("which is a tool's own data", true)),
        Protection::RunsLater => Some(("which could run code later or change permissions", false)),
    }
}

/// A working directory inside the state directory, such as a worktree, is the agent's own.
fn is_state(form: &str, policy: &Policy) -> bool {
    policy.state.as_ref().is_some_and(|state| {
        let works_inside =
            || state.holds(policy.dir.real()) && state.real() != policy.dir.real() && policy.dir.holds(form);
        state.holds(form) && !works_inside()
    })
}
