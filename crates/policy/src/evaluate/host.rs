//! Decides where each command of a sandboxed agent runs, and whether a `Bash` rule can cover a run on the host.

use std::borrow::Cow;
use std::path::PathBuf;

use askup_shell::{Access, Endpoint, Origin, Part, ProjectCode};
use askup_terms::{Argument, HostCommand, NetworkHost};

use super::files::Reach;
use super::network::Connection;
use super::request::Step;
use crate::fs::Place;
use crate::git::{CodeSources, Repository};
use crate::policy::Policy;
use crate::{FileSystem, Kind, path, rule, sensitive};

/// Where a call or one of its commands runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The agent has no sandbox, or the sandbox has no bearing on the tool.
    Unconfined,
    Sandbox,
    /// On the host, although the agent has a sandbox.
    Host,
}

/// How a step of a sandboxed agent's command line runs on the host.
pub(crate) struct HostRun {
    /// Why the agent controls code that the command executes, if it does: a predicate about the command.
    pub project_code: Option<Cow<'static, str>>,
}

/// Fills in `host_run` and `connections` for the `steps` of a sandboxed agent's command line.
pub(super) fn place_steps(steps: &mut [Step], is_whole_line: bool, policy: &Policy, fs: &dyn FileSystem) {
    let runs_on_host = |part: &Part| is_whole_line || part.host_command.is_some();
    // A step inside can create a repository or a link after the files have been checked. Loops and background jobs
    // make the order of the steps irrelevant.
    let can_change_files =
        |step: &Step| step.command.as_ref().is_some_and(|part| !part.is_read_only() && part.host_command.is_none());
    let changing_count = steps.iter().filter(|step| can_change_files(step)).count();
    // The rule for a command such as `uv run` also covers the command that it runs.
    let delegates_project_code = is_whole_line
        && steps
            .iter()
            .flat_map(|step| &step.command)
            .any(|part| part.delegated && part.project_code != ProjectCode::None);
    for step in steps {
        let Some(part) = &step.command else { continue };
        if runs_on_host(part) {
            let are_files_stable = changing_count == usize::from(can_change_files(step));
            let inspector = Inspector { policy, fs, are_files_stable, is_whole_line };
            let delegated = || delegates_project_code.then_some("could run the project's code".into());
            step.host_run = Some(HostRun { project_code: inspector.find_project_code(step, part).or_else(delegated) });
        }
        // `Network` deny and ask rules apply on the host too.
        step.connections = part.endpoints.iter().filter_map(to_connection).collect();
    }
}

/// Returns `None` for the sandbox's own loopback interface, and for a host that only the proxy will see.
fn to_connection(endpoint: &Endpoint) -> Option<Connection> {
    let Endpoint::Known { host, port } = endpoint else { return None };
    let host = rule::normalize_host(host)?;
    let is_own_loopback = matches!(host.as_str(), "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0");
    (!is_own_loopback).then(|| Connection::new(NetworkHost { host, port: *port }, false))
}

/// Describes a part that runs on the host. Returns `None` if it runs no program.
pub(crate) fn to_host_command(part: &Part, line: &str) -> Option<HostCommand> {
    let (text, arguments) = match &part.host_command {
        Some(command) => {
            let arguments =
                command.words.iter().map(|word| word.clone().map_or(Argument::ComputedList, Argument::Literal));
            (command.text.clone(), arguments.collect())
        }
        None if part.delegated || (part.spellings.is_empty() && part.unknown.is_none()) => return None,
        None => (line.get(part.span.clone())?.to_owned(), Vec::new()),
    };
    let directories = part.directories.iter().map(|directory| PathBuf::from(path::normalize(directory))).collect();
    Some(HostCommand { text, span: part.span.clone(), arguments, directories })
}

/// For a git command that takes a remote, returns the operands that can be that remote, and whether it can also use
/// remotes that it does not name. `None` is a computed word.
fn list_remote_operands(words: &[Option<String>]) -> Option<(Vec<Option<&str>>, bool)> {
    const FLAGS: &str = "-4 -6 -P -d -f -n -p -q -t -u -v --all --atomic --autostash --delete --dry-run --exit-code \
        --ff-only --follow-tags --force --force-if-includes --force-with-lease --heads --no-edit --no-rebase --no-tags \
        --no-verify --porcelain --progress --prune --prune-tags --quiet --rebase --refs --set-upstream --symref --tags \
        --unshallow --verbose";
    const OPTIONS_WITH_VALUE: &str = "-X -j -o -s --deepen --depth --filter --jobs --push-option --shallow-since";
    let has = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let mut words = words.iter().map(Option::as_deref);
    words.next()?.filter(|program| path::file_name(program) == "git")?;
    let subcommand = loop {
        match words.next()?? {
            "-C" | "-c" => drop(words.next()),
            word if !word.starts_with('-') => break word,
            _ => {}
        }
    };
    if !has("fetch ls-remote pull push remote", subcommand) {
        return None;
    }
    let can_use_all = subcommand == "remote" || words.clone().flatten().any(|word| has("--all --multiple", word));
    // After an option of unknown arity, a word can be its value or the remote.
    let (mut operands, mut may_be_value) = (Vec::new(), false);
    if subcommand == "remote" {
        words.next();
    }
    while let Some(word) = words.next() {
        match word {
            Some(option) if has(OPTIONS_WITH_VALUE, option) && !may_be_value => drop(words.next()),
            Some(option) if option.starts_with('-') => {
                let assignment = option.split_once('=').filter(|_| option.starts_with("--"));
                operands
                    .extend(assignment.filter(|(name, _)| "--repo".starts_with(name)).map(|(_, value)| Some(value)));
                may_be_value = assignment.is_none() && !has(FLAGS, option);
            }
            operand => {
                operands.push(operand);
                if !std::mem::take(&mut may_be_value) {
                    return Some((operands, can_use_all));
                }
            }
        }
    }
    Some((operands, true))
}

struct Inspector<'a> {
    policy: &'a Policy,
    fs: &'a dyn FileSystem,
    /// No other command of the line can change files.
    are_files_stable: bool,
    is_whole_line: bool,
}

impl Inspector<'_> {
    fn find_project_code(&self, step: &Step, part: &Part) -> Option<Cow<'static, str>> {
        let by_program = match part.project_code {
            _ if part.unknown.is_some() => Some("cannot be known".into()),
            ProjectCode::Always => Some("runs the project's code".into()),
            ProjectCode::Git { .. } if part.directories.is_empty() => {
                Some("opens a repository that cannot be known".into())
            }
            ProjectCode::Git { hooks } => {
                let is_pull =
                    part.spellings.iter().any(|spelling| spelling.text.split(' ').take(2).eq(["git", "pull"]));
                let hooks = if is_pull && !self.is_whole_line { askup_shell::FETCH_HOOKS } else { hooks };
                let mut directories = part.directories.iter();
                directories.find_map(|directory| self.inspect_repository(directory, hooks, part)).map(Cow::Owned)
            }
            ProjectCode::None => None,
        };
        by_program.or_else(|| {
            let mut opened = step.touched.files.iter().filter(|file| {
                !matches!(file.access, Access::Mention | Access::List)
                    && file.reach != Reach::Visited
                    && (self.is_whole_line || file.origin != Origin::Redirect)
            });
            let file = opened.next().filter(|_| !self.are_files_stable)?;
            Some(
                format!("opens {}, which another command of the line could replace with a link", file.place.given)
                    .into(),
            )
        })
    }

    /// Returns why git, started in `directory`, could execute code that the agent controls.
    fn inspect_repository(&self, directory: &str, hooks: &[&str], part: &Part) -> Option<String> {
        let Self { policy, fs, .. } = *self;
        let foreign =
            |directory: &str| Some(format!("opens {directory}, where the agent controls git's configuration"));
        let Some(directory) = Place::locate(directory, policy.dir.real(), fs) else { return foreign(directory) };
        let own_repository = Repository::discover(policy.dir.real(), fs);
        // The sandbox protects `.git` at these two directories, and nowhere else.
        let is_protected = |ancestor: &str| {
            ancestor == policy.dir.real() || own_repository.as_ref().is_some_and(|own| own.root == ancestor)
        };
        let top = own_repository.as_ref().map_or(policy.dir.real(), |own| &own.root);
        let mut inner = path::ancestors(directory.real()).take_while(|ancestor| *ancestor != top);
        if !path::is_within(directory.real(), top)
            || (!self.are_files_stable && !is_protected(directory.real()))
            || inner.any(|ancestor| self.is_repository(ancestor))
        {
            return foreign(directory.real());
        }
        let repository = own_repository.as_ref()?;
        let sources = repository.find_code_sources(policy.home(), fs);
        self.find_local_remote(part, directory.real(), repository, &sources)
            .or_else(|| self.find_embedded_repository(repository))
            .and_then(|root| foreign(&root))
            .or_else(|| self.find_configured_code(repository, &sources, hooks))
    }

    /// Fetching from a local path, or pushing to one, runs git in that repository too. Returns a remote of `part` that
    /// the agent can write or create. Git takes a name that no remote has for a path.
    fn find_local_remote(
        &self,
        part: &Part,
        directory: &str,
        own: &Repository,
        sources: &CodeSources,
    ) -> Option<String> {
        let words = &part.host_command.as_ref()?.words;
        let is_controlled = |address: &str| {
            let is_url = address.split('/').next().is_some_and(|first| first.contains(':'));
            let Some(local_path) = address.strip_prefix("file://").or((!is_url).then_some(address)) else {
                return false;
            };
            [directory, &own.root].iter().any(|base| {
                let remote = path::absolute(local_path, base, self.policy.home());
                self.is_in_working_directory(&remote) && path::normalize(&remote) != own.root
            })
        };
        let (operands, can_use_any_remote) = list_remote_operands(words)?;
        for operand in &operands {
            let Some(operand) = operand else { return Some("a remote that is computed as it runs".into()) };
            // The runner keeps git from taking `origin` for a path.
            let is_name = *operand == "origin" || sources.remotes.iter().any(|(name, _)| name == operand);
            if !is_name && is_controlled(operand) {
                return Some((*operand).into());
            }
        }
        let mut used = sources.remotes.iter().filter(|(name, _)| can_use_any_remote || operands.contains(&Some(name)));
        used.find(|(_, url)| is_controlled(url)).map(|(_, url)| url.clone())
    }

    /// Returns whether `file`, as given or with its links resolved, is in a working directory.
    fn is_in_working_directory(&self, file: &str) -> bool {
        Place::locate(file, self.policy.dir.real(), self.fs)
            .is_none_or(|file| file.forms().any(|form| self.policy.working.iter().any(|working| working.holds(form))))
    }

    fn is_repository(&self, directory: &str) -> bool {
        let has_head = |git_directory: &str| self.fs.kind(&path::join(git_directory, "HEAD")).is_some();
        let dot_git = path::join(directory, ".git");
        has_head(directory) || has_head(&dot_git) || self.fs.kind(&dot_git) == Some(Kind::File)
    }

    /// Git recurses into every gitlink in the index. A real submodule keeps its configuration in the superproject's
    /// git directory, which the agent cannot write.
    fn find_embedded_repository(&self, repository: &Repository) -> Option<String> {
        let Some(tracked_files) = self.fs.list_tracked(&repository.git_directory) else {
            return Some(repository.root.clone());
        };
        let roots = tracked_files.gitlinks.iter().map(|gitlink| path::join(&repository.root, gitlink));
        let mut nested = roots.filter_map(|root| Repository::open(&root, self.fs));
        nested
            .find(|nested| !path::is_within(&nested.git_directory, &repository.common_directory))
            .map(|nested| nested.root)
    }

    fn find_configured_code(&self, repository: &Repository, sources: &CodeSources, hooks: &[&str]) -> Option<String> {
        let is_writable = |file: &&String| {
            Place::locate(file, self.policy.dir.real(), self.fs).is_none_or(|file| {
                self.policy.working.iter().any(|working| working.holds(file.real()))
                    && !path::is_within(file.real(), &repository.common_directory)
                    && (sensitive::protection(file.real()).is_none() || self.fs.kind(file.real()).is_none())
            })
        };
        let hook_directories = sources.directories.iter().filter(|_| !hooks.is_empty());
        if let Some(file) = sources.config_files.iter().chain(hook_directories.clone()).find(is_writable) {
            return Some(format!("obeys {file}, which the agent can write"));
        }
        let words =
            sources.commands.iter().flat_map(|command| command.split([' ', '\t', '!', '"', '\'', '\\', ';', '=']));
        let paths = words
            .filter(|word| !word.is_empty())
            .map(|word| path::absolute(word, &repository.root, self.policy.home()));
        if let Some(file) = paths.filter(|file| self.fs.kind(file) == Some(Kind::File)).find(|file| is_writable(&file))
        {
            return Some(format!("is configured to run {file}, which the agent can write"));
        }
        if sources.has_configured_hooks && !hooks.is_empty() {
            return Some("could fire a hook from git's configuration".into());
        }
        let mut files = hook_directories.flat_map(|directory| hooks.iter().map(|hook| path::join(directory, hook)));
        let hook = files.find(|file| self.fs.kind(file).is_some() || self.fs.read_link(file).is_some())?;
        Some(format!("fires the hook {hook}"))
    }
}
