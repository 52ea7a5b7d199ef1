//! Starts bubblewrap, and explains why it failed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use askup_os::search_path::{build_trusted_path, find_program};

use crate::layout::SYSTEM_DIRECTORIES;
use crate::{Error, Result, helper, paths, system};

/// The helper is root in the new user namespace, so that it can finish the mounts.
const ISOLATION_ARGUMENTS: &str =
    "--unshare-all --unshare-user --uid 0 --gid 0 --cap-add ALL --as-pid-1 --proc /proc --dev /dev --chdir /";

pub(crate) fn find_bubblewrap() -> Result<PathBuf> {
    find_program(&build_trusted_path(), "bwrap").ok_or_else(|| {
        Error::Unavailable(
            "bwrap is not on PATH; install the bubblewrap package (`apt install bubblewrap`, `dnf install bubblewrap`), \
             or set `sandbox = false`"
                .into(),
        )
    })
}

/// Returns the command that runs the sandbox's init process.
pub(crate) fn build_command(bubblewrap: &Path, helper_program: &Path) -> Command {
    let mut command = Command::new(bubblewrap);
    command.env_clear().args(ISOLATION_ARGUMENTS.split(' '));
    for directory in SYSTEM_DIRECTORIES.map(Path::new) {
        match directory.read_link() {
            Ok(target) => command.arg("--symlink").arg(target).arg(directory),
            Err(_) => command.arg("--ro-bind-try").args([directory, directory]),
        };
    }
    command.args(["--bind", "/", paths::HOST_ROOT, "--ro-bind"]).arg(helper_program).arg(paths::HELPER);
    command.args(["--", paths::HELPER, helper::INIT_COMMAND]);
    // If bubblewrap died of SIGTERM, nothing would wait for the sandbox's processes.
    system::isolate_command(&mut command);
    command
}

/// Returns the words to put before a command so that it runs on the host, but follows no symbolic link in `directory`.
pub fn build_link_guard(helper_program: &Path, directory: &Path) -> Result<Vec<OsString>> {
    let (bubblewrap, options) =
        (find_bubblewrap()?, "--unshare-user --uid 0 --gid 0 --cap-add ALL --dev-bind / / --bind");
    let paths = [directory, directory, helper_program, helper::NO_LINKS_COMMAND.as_ref(), directory];
    let words = [bubblewrap.as_path()].into_iter().chain(options.split(' ').map(Path::new)).chain(paths);
    Ok(words.map(OsString::from).collect())
}

/// Returns the error for a start that printed `output`, with the fix for this system.
pub(crate) fn diagnose_failure(bubblewrap: &Path, output: &str) -> Error {
    let read_setting = |name: &str| Some(fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().to_owned());
    let cause = Some(output.trim()).filter(|output| !output.is_empty()).unwrap_or("bwrap exited without a message");
    let real_path = bubblewrap.canonicalize().unwrap_or_else(|_| bubblewrap.into());
    Error::Unavailable(match suggest_fix(cause, &real_path, read_setting) {
        Some(fix) => format!("{cause}; {fix}"),
        None => cause.into(),
    })
}

fn suggest_fix(cause: &str, bubblewrap: &Path, read_setting: impl Fn(&str) -> Option<String>) -> Option<String> {
    let has_setting = |name: &str, value: &str| read_setting(name).is_some_and(|actual| actual == value);
    if cause.contains("not implemented") {
        return Some("Linux 5.14 or later is required".into());
    }
    if !["namespace", "uid map", "RTM_NEWADDR", "not permitted"].iter().any(|marker| cause.contains(marker)) {
        return None;
    }
    Some(if has_setting("kernel/apparmor_restrict_unprivileged_userns", "1") {
        format!(
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. As root, write `abi <abi/4.0>, profile bwrap {} \
             flags=(unconfined) {{ userns, }}` to /etc/apparmor.d/bwrap and run `apparmor_parser -r /etc/apparmor.d/bwrap`",
            bubblewrap.display()
        )
    } else if has_setting("kernel/unprivileged_userns_clone", "0") {
        "run `sysctl kernel.unprivileged_userns_clone=1` as root".into()
    } else if has_setting("user/max_user_namespaces", "0") {
        "run `sysctl user.max_user_namespaces=15000` as root".into()
    } else {
        "allow unprivileged user namespaces (in a container, its seccomp and AppArmor profiles must allow them; on \
         Ubuntu 24.04, bwrap needs an AppArmor profile), or set `sandbox = false`"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fix_names_restricting_setting() {
        for (setting, value, expected) in [
            ("kernel/apparmor_restrict_unprivileged_userns", "1", "profile bwrap /usr/bin/bwrap flags=(unconfined)"),
            ("kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"),
            ("user/max_user_namespaces", "0", "max_user_namespaces=15000"),
            ("user/max_user_namespaces", "9", "in a container"),
        ] {
            let read_setting = |name: &str| (name == setting).then(|| value.to_owned());
            let fix =
                suggest_fix("bwrap: setting up uid map: Permission denied", "/usr/bin/bwrap".as_ref(), read_setting);
            assert!(fix.unwrap().contains(expected), "{setting}");
        }
    }
}
