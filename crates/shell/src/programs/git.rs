//! git's revisions, pathspecs and settings.

use super::options::Place;
use super::table::Traits;
use super::{Reading, carried};
use crate::arg::{Arg, Shape};
use crate::{Access, Origin};

impl<'a> Reading<'a> {
    /// A word may be a revision or a path. Taking it for a path is harmless if it is not one.
    pub(super) fn revision(&mut self, arg: &Arg<'a>, place: Place) {
        let place = Place { origin: Origin::Operand, ..place };
        let text = match arg.shape {
            Shape::Literal => &*arg.text,
            // A commit's hash, or a count of commits.
            Shape::Number { .. }
                if !arg.text.contains([':', '/']) && (arg.text.starts_with('0') || arg.text.contains(['~', '^'])) =>
            {
                return;
            }
            Shape::Glob { one: false, .. } => {
                // With no match, git gets the pattern and matches it at any depth.
                self.path(arg, Access::Read, place);
                return self.pathspec_pattern(&arg.text, place);
            }
            _ => return self.path(arg, Access::Read, place),
        };
        if [":!", ":^", ":(exclude"].iter().any(|magic| text.starts_with(magic)) {
            return;
        }
        if let Some(magic) = text.strip_prefix(":(") {
            let (_, path) = magic.split_once(')').unwrap_or_default();
            self.path(&Arg::literal(path.to_owned()), Access::Read, place);
            return self.pathspec_pattern(path, place);
        }
        let mut paths = vec![text];
        // `REVISION:PATH`, where either side may hold colons of its own.
        paths.extend(text.match_indices(':').take(4).map(|(at, _)| text[at + 1..].trim_start_matches('/')));
        for (index, path) in paths.into_iter().enumerate().filter(|(_, path)| !path.is_empty()) {
            if path.contains(['*', '?', '[', '\\']) {
                self.pathspec_pattern(path, place);
            }
            let start = self.files.len();
            self.path(&Arg::literal(path.to_owned()), Access::Read, place);
            // `REVISION:FILE` prints the file whatever the options are.
            for file in self.files[start..].iter_mut().filter(|_| index > 0) {
                (file.access, file.from_top) = (Access::Read, true);
            }
        }
    }

    fn pathspec_pattern(&mut self, pattern: &str, place: Place) {
        let fixed = pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default();
        let directory =
            fixed.rsplit_once('/').map_or(".", |(directory, _)| if directory.is_empty() { "/" } else { directory });
        self.path(&Arg::literal(directory.to_owned()), Access::Read, place);
        // Here `*` crosses directories, so only what follows the last one says anything about a file's name.
        let name = pattern.rsplit('/').next().unwrap_or_default();
        let ending = name
            .rsplit_once('*')
            .map(|(_, ending)| ending)
            .filter(|ending| !ending.contains(['?', '[', ']', '\\', '{', '}']));
        if let Some(walk) = self.files.last_mut().and_then(|file| file.walk.as_mut()) {
            walk.include = ending.map(|ending| format!("*{ending}")).into_iter().collect();
        }
    }

    /// `git checkout NAME` discards the changes to a file of that name, if there is no such branch.
    pub(super) fn checkout(&mut self, arg: &Arg<'a>) {
        let is_path = |text: &str| {
            let extension = text.rsplit_once('.').map(|(_, extension)| extension);
            text.starts_with(['.', '/', ':'])
                || text.ends_with('/')
                || text.contains('*')
                || extension.is_some_and(|end| end.starts_with(char::is_alphabetic))
        };
        if arg.as_literal().is_none_or(is_path) {
            self.add(Traits::DESTRUCTIVE);
        }
        self.file(arg.clone(), Access::Mention, Origin::Operand, None);
    }

    /// A refspec with a destination moves or, with `--prune`, deletes local branches.
    pub(super) fn fetch_refspec(&mut self, refspec: Option<&str>) {
        let is_remote_tracking = |destination: &str| destination.is_empty() || destination.starts_with("refs/remotes/");
        let overwrites = refspec.is_none_or(|refspec| {
            refspec.split_once(':').is_some_and(|(source, destination)| {
                let is_fast_forward =
                    !source.is_empty() && !source.contains(['+', '*']) && !self.traits.has(Traits::MIRRORS);
                !is_remote_tracking(destination) && !is_fast_forward
            })
        });
        if overwrites {
            self.add(Traits::DESTRUCTIVE);
        }
    }

    /// gh sends a token to the host in `HOST/OWNER/REPO` or in a URL.
    pub(super) fn github_address(&mut self, arg: &Arg<'a>, place: Place, args: &[Arg<'a>]) {
        // Elsewhere an operand with slashes is a branch or an endpoint.
        let is_repository =
            place.origin == Origin::Option || self.subcommands.first().is_some_and(|index| args[*index].is("repo"));
        let text = arg.known();
        let is_github = ["https://github.com/", "https://api.github.com/", "github.com/"]
            .iter()
            .any(|start| text.starts_with(start));
        let first_segment = text.split('/').next().unwrap_or_default();
        let may_name_host = if arg.as_literal().is_some() {
            let has_host_segment = text.matches('/').count() >= 2 && (is_repository || first_segment.contains('.'));
            has_host_segment || text.contains("://") || text.starts_with("git@")
        } else {
            !matches!(arg.shape, Shape::Number { .. }) && (!text.contains('/') || first_segment.contains(['.', ':']))
        };
        if may_name_host && !is_github {
            self.require_naming(place.index, || "it can send a token to another host".into());
        }
    }

    /// A parameter changes nothing if the method is GET, or if the endpoint is `graphql` and the query has no mutation.
    pub(super) fn github_field(&mut self, field: &Arg<'a>, place: Place, args: &[Arg<'a>]) {
        // `-F` reads `NAME=@FILE`, and `-f` does not.
        let is_raw = |arg: &Arg<'_>| arg.text.starts_with("-f") || arg.text.starts_with("--raw-field");
        let option = if args[place.index].text.starts_with('-') { place.index } else { place.index - 1 };
        if !is_raw(&args[option]) {
            self.data(field);
        }
        let is_graphql = self.first_operand.is_some_and(|index| args[index].is("graphql"));
        let is_query = match field.known().split_once('=') {
            Some(("query", _)) => {
                field.as_literal().is_some_and(|text| !text.contains("mutation") && !text.contains("=@"))
            }
            other => other.is_some() && field.is_single(),
        };
        if !self.traits.has(Traits::READ_METHOD) && !(is_graphql && is_query) {
            self.give(Traits::CHANGES.with(Traits::DESTRUCTIVE));
        }
    }

    pub(super) fn git_setting(&mut self, arg: &Arg<'a>, place: Place) {
        let (key, value) = arg.known().split_once('=').unwrap_or((arg.known(), ""));
        if arg.as_literal().is_some() && is_harmless(key, value) {
            return;
        }
        if key.eq_ignore_ascii_case("core.hookspath") {
            self.record_implied("--no-verify");
        }
        self.add(Traits::CODE);
        self.neutral = false;
        self.require_naming(place.index, || "`-c` can make git run other code".into());
        if arg.as_literal().is_none() || defines_commands(key) {
            self.unknown = Some("`-c` can define an alias for any command".into());
        }
        if arg.as_literal().is_some() && (value.starts_with('!') || names_command(key)) {
            self.carry(carried::command(value));
        } else if value.starts_with("ext::") {
            self.carry(carried::in_remote(&arg.after(key.len() + 1)));
        }
    }

    /// Storing most settings is a write to `.git/config` that can run code later.
    pub(super) fn git_key(&mut self, key: &Arg<'a>, place: Place, args: &[Arg<'a>]) {
        let value = args.get(place.index + 1).map(|value| value.as_literal().unwrap_or("…"));
        let stores = self.traits.has(Traits::CHANGES)
            || !key.is_single()
            || (value.is_some() && !self.traits.has(Traits::QUERY));
        if stores && !key.as_literal().is_some_and(|key| is_harmless(key, value.unwrap_or_default())) {
            self.file(Arg::literal(".git/config"), Access::Write, Origin::Option, None);
        }
        let is_secret = |key: &str| {
            key.split('.').any(crate::variables::names_secret) || key.to_ascii_lowercase().ends_with("extraheader")
        };
        // For `--get-regexp`, `color.|url` is a pattern that also matches a remote's URL.
        let is_plain = |key: &str| is_harmless(key, "") && !key.contains(['|', '*', '?', '{']);
        self.names_plain_setting = stores || key.as_literal().is_some_and(is_plain);
        if !stores && key.as_literal().is_none_or(is_secret) {
            self.add(Traits::SECRETS);
        }
    }
}

/// Whether the setting can give any command another name.
pub(super) fn defines_commands(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.starts_with("alias.") || key.starts_with("include") || key.starts_with("url.ext::")
}

/// Whether git runs the setting's value.
fn names_command(key: &str) -> bool {
    const ENDS: &[&str] = &[
        "pager",
        "editor",
        "command",
        "cmd",
        "hook",
        "program",
        "helper",
        "askpass",
        "browser",
        "gitproxy",
        "fsmonitor",
        ".external",
        ".textconv",
        ".clean",
        ".smudge",
        ".process",
        ".driver",
        ".tunnel",
        ".uploadpack",
        ".receivepack",
        ".difffilter",
        ".httpd",
        ".smtpserver",
    ];
    let key = key.to_ascii_lowercase();
    key.starts_with("pager.") || key.ends_with(".path") || ENDS.iter().any(|end| key.ends_with(end))
}

fn is_harmless(key: &str, value: &str) -> bool {
    match key.to_ascii_lowercase().as_str() {
        "core.pager" => matches!(value, "" | "cat"),
        "core.editor" | "sequence.editor" => matches!(value, "true" | ":"),
        "commit.gpgsign" | "tag.gpgsign" | "core.fsmonitor" => value == "false",
        "user.name"
        | "user.email"
        | "core.quotepath"
        | "core.autocrlf"
        | "core.filemode"
        | "core.abbrev"
        | "init.defaultbranch"
        | "pull.rebase"
        | "pull.ff"
        | "log.date"
        | "log.decorate"
        | "diff.renames"
        | "diff.noprefix"
        | "diff.algorithm"
        | "merge.conflictstyle" => true,
        key => key.starts_with("color.") || key.starts_with("advice."),
    }
}
