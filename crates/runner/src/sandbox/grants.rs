//! What allowed shell calls may do outside the sandbox.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use askup_sandbox::Destination;
use askup_terms::{Argument, HostAccess, HostCommand};

/// A background call is reported as ended before its commands start, so an unused grant lasts this much longer.
const UNUSED_GRANT_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Grants {
    calls: BTreeMap<u64, Grant>,
    next_id: u64,
    /// The hosts that answers have covered. They last for the agent's life.
    hosts: HashSet<Destination>,
}

struct Grant {
    /// The line and its directory, if it may run on the host as a whole, once.
    whole_line: Option<(String, PathBuf)>,
    commands: Vec<GrantedCommand>,
    ended_at: Option<Instant>,
}

struct GrantedCommand {
    command: HostCommand,
    /// The repositories that its directories were in when it was allowed.
    repositories: Vec<Option<PathBuf>>,
    has_run: bool,
}

/// The result of looking for the grant of a simple command.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum GrantMatch {
    None,
    Granted,
    /// The arguments were allowed, but it would now open another repository, whose hooks could be the agent's.
    RepositoryChanged,
}

/// Ends the call's grant when it is dropped.
pub(super) struct GrantGuard {
    grants: Rc<RefCell<Grants>>,
    id: u64,
}

impl Drop for GrantGuard {
    fn drop(&mut self) {
        if let Some(grant) = self.grants.borrow_mut().calls.get_mut(&self.id) {
            grant.commands.retain(|granted| !granted.has_run);
            grant.ended_at = Some(Instant::now());
        }
    }
}

/// Returns the names of the programs that `access` lets run on the host one at a time.
pub(super) fn list_programs(access: &HostAccess) -> impl Iterator<Item = &str> {
    access.commands.iter().filter(|_| !access.whole_line).filter_map(|command| match command.arguments.first()? {
        Argument::Literal(program) if !program.contains('/') => Some(program.as_str()),
        _ => None,
    })
}

/// Returns the nearest directory at or above `directory` in which git could discover a repository.
pub(super) fn find_repository(directory: &Path) -> Option<PathBuf> {
    let is_repository =
        |ancestor: &&Path| [".git/HEAD", ".git", "HEAD"].iter().any(|name| ancestor.join(name).is_file());
    directory.canonicalize().ok()?.ancestors().find(is_repository).map(Path::to_owned)
}

/// Returns the directory that the command `arguments` works in, which for git is after its `-C` options.
pub(super) fn find_effective_directory(arguments: &[String], directory: &Path) -> PathBuf {
    let options = super::git_pull::find_subcommand(arguments).map_or(&[][..], |index| &arguments[..index]);
    let changes = options.array_windows().filter(|[option, _]| option == "-C");
    let effective = changes.fold(directory.to_owned(), |directory, [_, change]| directory.join(change));
    effective.canonicalize().unwrap_or(effective)
}

impl Grants {
    pub fn add(shared: &Rc<RefCell<Self>>, line: &str, directory: &Path, access: &HostAccess) -> GrantGuard {
        let mut grants = shared.borrow_mut();
        grants.remove_expired();
        grants.hosts.extend(access.hosts.iter().filter_map(|host| Destination::parse(&host.host, host.port)));
        let grant_command = |command: &HostCommand| {
            let mut command = command.clone();
            command
                .directories
                .iter_mut()
                .for_each(|path| *path = path.canonicalize().unwrap_or_else(|_| path.clone()));
            let directories = command.directories.iter().map(PathBuf::as_path).chain([directory]);
            GrantedCommand { repositories: directories.map(find_repository).collect(), command, has_run: false }
        };
        let grant = Grant {
            whole_line: access.whole_line.then(|| (line.into(), directory.canonicalize().unwrap_or_default())),
            commands: access.commands.iter().filter(|_| !access.whole_line).map(grant_command).collect(),
            ended_at: None,
        };
        grants.next_id += 1;
        let id = grants.next_id;
        grants.calls.insert(id, grant);
        GrantGuard { grants: Rc::clone(shared), id }
    }

    fn remove_expired(&mut self) {
        self.calls.retain(|_, grant| {
            let is_unused = grant.whole_line.is_some() || !grant.commands.is_empty();
            grant.ended_at.is_none_or(|time| is_unused && time.elapsed() < UNUSED_GRANT_LIFETIME)
        });
    }

    pub fn covers_host(&self, destination: &Destination) -> bool {
        // As in a rule, an answer for a host with no port covers both 80 and 443.
        self.hosts.iter().any(|host| host.to_string() == destination.to_string())
    }

    /// Consumes the grant for running `line` on the host as a whole. Returns whether there was one.
    pub fn take_line(&mut self, line: &str, directory: &Path) -> bool {
        self.remove_expired();
        let is_match = |granted: &mut (String, PathBuf)| granted.0 == line && granted.1 == directory;
        self.calls.values_mut().any(|grant| grant.whole_line.take_if(is_match).is_some())
    }

    /// Looks for a grant that covers running `arguments` in `directory`, and marks it as used.
    pub fn use_command(&mut self, arguments: &[String], directory: &Path) -> GrantMatch {
        self.remove_expired();
        let effective = find_effective_directory(arguments, directory);
        for grant in self.calls.values_mut().rev() {
            let is_match = |granted: &GrantedCommand| {
                [directory, &effective].iter().any(|path| granted.command.matches(arguments, path))
            };
            let Some(index) = grant.commands.iter().position(is_match) else { continue };
            grant.commands[index].has_run = true;
            let is_same = grant.commands[index].repositories.contains(&find_repository(&effective));
            if grant.ended_at.is_some() {
                grant.commands.remove(index);
            }
            return if is_same { GrantMatch::Granted } else { GrantMatch::RepositoryChanged };
        }
        GrantMatch::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grant_covers_only_evaluated_command_during_its_call() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, grants) = (scratch.path().canonicalize().unwrap(), Rc::default());
        let arguments = ["git", "push"].map(|word| Argument::Literal(word.into())).into();
        let command = HostCommand { text: String::new(), span: 0..0, arguments, directories: vec![root.clone()] };
        let guard =
            Grants::add(&grants, "git push", &root, &HostAccess { commands: vec![command], ..HostAccess::default() });
        let run =
            |line: &str| grants.borrow_mut().use_command(&Vec::from_iter(line.split(' ').map(String::from)), &root);

        assert_eq!(run("git push --force"), GrantMatch::None);
        assert_eq!(run("git push"), GrantMatch::Granted);
        std::fs::write(root.join("HEAD"), "").unwrap();
        assert_eq!(run("git push"), GrantMatch::RepositoryChanged);
        assert!(!grants.borrow_mut().take_line("git push", &root));
        drop(guard);
        assert_eq!(run("git push"), GrantMatch::None);
    }
}
