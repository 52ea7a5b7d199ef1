//! Resource limits: a cgroup where cgroup v2 is delegated, and rlimits otherwise.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit};

use crate::error::IoContext;
use crate::helper::{EnterOptions, LIMIT_COMMAND};
use crate::sandbox::build_helper_command;
use crate::{ResourceLimits, Variables};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Cgroup,
    Rlimits,
}

/// Applies limits to the programs that are started through it. Dropping it removes its cgroup.
pub struct Limiter {
    pub(crate) cgroup: Option<PathBuf>,
    /// The limits that the cgroup does not enforce.
    pub(crate) rlimits: ResourceLimits,
}

impl Limiter {
    pub fn new(limits: ResourceLimits) -> Self {
        let membership = || fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let has_limits = limits != ResourceLimits::default();
        let cgroup = has_limits.then(|| create_cgroup(CGROUP_ROOT.as_ref(), &membership(), limits)).flatten();
        Self { rlimits: if cgroup.is_some() { ResourceLimits::default() } else { limits }, cgroup }
    }

    pub fn get_enforcement(&self) -> Enforcement {
        if self.cgroup.is_some() { Enforcement::Cgroup } else { Enforcement::Rlimits }
    }

    /// Returns a command that runs `command` on the host under the limits. Only a cgroup limits its processes, because
    /// outside a user namespace `RLIMIT_NPROC` counts all of the person's.
    pub fn wrap_command(&self, helper_program: &Path, command: &Command) -> io::Result<Command> {
        let limits = ResourceLimits { max_processes: None, ..self.rlimits };
        let options = EnterOptions { cgroup: self.cgroup.clone(), limits, ..EnterOptions::default() };
        let mut wrapped =
            build_helper_command(helper_program, LIMIT_COMMAND, &options, command, &Variables::from_command(command))?;
        wrapped.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        Ok(wrapped)
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        drop(self.cgroup.as_ref().map(fs::remove_dir));
    }
}

/// Creates a sibling of this process's cgroup, because a cgroup that has processes cannot have limited children.
fn create_cgroup(root: &Path, membership: &str, limits: ResourceLimits) -> Option<PathBuf> {
    let own = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let parent = root.join(own.parent().unwrap_or(own));
    let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
    if !["memory", "pids"].iter().all(|name| controllers.split_whitespace().any(|enabled| enabled == *name)) {
        return None;
    }
    let cgroup = tempfile::Builder::new().prefix("askup-").tempdir_in(parent).ok()?.keep();
    let write_limit =
        |name: &str, limit: Option<u64>| limit.map_or(Ok(()), |limit| fs::write(cgroup.join(name), limit.to_string()));
    // The file is missing where swap is not accounted.
    drop(write_limit("memory.swap.max", limits.max_memory_bytes.map(|_| 0)));
    if write_limit("memory.max", limits.max_memory_bytes)
        .and(write_limit("pids.max", limits.max_processes.map(u64::from)))
        .is_err()
    {
        drop(fs::remove_dir(&cgroup));
        return None;
    }
    Some(cgroup)
}

pub(crate) fn join_cgroup(cgroup: &Path) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0").path_context("join the cgroup", cgroup)
}

impl ResourceLimits {
    pub(crate) fn apply_rlimits(self) -> io::Result<()> {
        // `RLIMIT_AS` would also count the address space that JavaScript engines reserve and never use.
        for (resource, limit) in
            [(Resource::Data, self.max_memory_bytes), (Resource::Nproc, self.max_processes.map(u64::from))]
        {
            if let Some(limit) = limit {
                let limit = Some(limit.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
                rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
                    .context("set a resource limit")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_is_created_only_where_controllers_are_delegated() {
        let root = tempfile::tempdir().unwrap();
        let slice = root.path().join("app.slice");
        fs::create_dir(&slice).unwrap();
        let limits = ResourceLimits { max_memory_bytes: Some(4096), max_processes: Some(7) };
        let create = |controllers: &str| {
            fs::write(slice.join("cgroup.subtree_control"), controllers).unwrap();
            create_cgroup(root.path(), "1:cpu:/\n0::/app.slice/terminal.scope\n", limits)
        };
        assert_eq!(create("cpu pids\n"), None);
        let cgroup = create("memory pids\n").unwrap();
        assert_eq!(cgroup.parent(), Some(slice.as_path()));
        assert_eq!(
            ["memory.max", "pids.max"].map(|name| fs::read_to_string(cgroup.join(name)).unwrap()),
            ["4096", "7"]
        );
    }
}
