//! What git knows about secrets: which secret-like files are committed, and which files hold its credentials.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use askup_protocol::{RunId, StateDir};
use askup_sandbox::Variables;
use askup_worktree::PrivateGit;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::context::AgentContext;
use crate::{Origin, RunnerSpec};

const BASE_DIRECTORY: &str = "base-commits";
const CREDENTIAL_KEYS: &str = r"^(user\.signingkey|core\.sshcommand|credential\..*helper|http\..*(sslkey|cookiefile))$";
const DEFAULT_CREDENTIAL_STORES: [&str; 2] = [".git-credentials", ".config/git/credentials"];

/// Returns the lines that git prints for `input`, or none if it fails.
async fn run_git(directory: &Path, arguments: &[&str], input: &[u8]) -> Vec<String> {
    let mut command = Command::new("git");
    command.env("PATH", askup_os::search_path::build_trusted_path());
    for name in askup_worktree::REPOSITORY_VARIABLES {
        command.env_remove(name);
    }
    command.current_dir(directory).args(["-c", "protocol.allow=never"]).args(arguments).kill_on_drop(true);
    let Ok(mut child) = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn() else {
        return Vec::new();
    };
    let stdin = child.stdin.take();
    let write_input = async { stdin?.write_all(input).await.ok() };
    let (_, output) = tokio::join!(write_input, child.wait_with_output());
    let output = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    String::from_utf8_lossy(&output.unwrap_or_default()).lines().map(String::from).collect()
}

/// Returns the commits that `run` started from, which no agent of that run has written.
pub(super) fn read_base_commits(state_dir: &StateDir, run: RunId) -> Vec<String> {
    let entries = fs::read_dir(state_dir.run_dir(run).join(BASE_DIRECTORY)).into_iter().flatten().flatten();
    let texts: Vec<String> = entries.flat_map(|entry| fs::read_to_string(entry.path())).collect();
    Vec::from_iter(BTreeSet::from_iter(texts.iter().flat_map(|text| text.lines().map(String::from))))
}

/// Records the commit that the agent starts from, unless an earlier agent of its run had the same repository and `base`.
/// A continued agent records those of the earlier run, and a spawned one none.
pub(super) fn record_base_commit(context: AgentContext<'_>, git: &PrivateGit) -> io::Result<()> {
    let RunnerSpec { run, options, origin, .. } = context.spec;
    let (Some(checkout), Some(head)) = (git.checkout(), git.get_initial_commit()) else { return Ok(()) };
    if *origin == Origin::SpawnedByAgent {
        return Ok(());
    }
    let key =
        format!("{:?}", (&checkout.common_directory, options.worktree.as_ref().and_then(|tree| tree.base.as_ref())));
    let directory = context.host.state_dir().run_dir(*run).join(BASE_DIRECTORY);
    fs::create_dir_all(&directory)?;
    let inherited =
        options.earlier_run.map(|run| read_base_commits(context.host.state_dir(), run).join("\n")).unwrap_or_default();
    let mut file = tempfile::NamedTempFile::new_in(context.host.state_dir().run_dir(*run))?;
    file.write_all(if inherited.is_empty() { head } else { &inherited }.as_bytes())?;
    match file.persist_noclobber(directory.join(&blake3::hash(key.as_bytes()).to_hex()[..16])) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// Returns the files among `candidates` whose content equals their blob in one of `commits`.
///
/// The index is not consulted, because an agent can write it.
pub(super) async fn find_committed(
    checkout: Option<&Path>,
    commits: &[String],
    candidates: &[PathBuf],
) -> HashSet<PathBuf> {
    let Some(root) = checkout else { return HashSet::new() };
    let is_plain = |path: &&Path| !path.as_os_str().as_bytes().iter().any(|byte| b"\n\r\"".contains(byte));
    let files = candidates.iter().filter(|path| path.is_file()).filter_map(|path| path.strip_prefix(root).ok());
    let files: Vec<&Path> = files.filter(is_plain).collect();
    if files.is_empty() {
        return HashSet::new();
    }
    let format_input = |prefix: &str, paths: &[&Path]| -> Vec<u8> {
        paths.iter().flat_map(|path| [prefix.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()).collect()
    };
    let names: Vec<u8> = commits.iter().flat_map(|commit| format_input(&format!("{commit}:"), &files)).collect();
    let blobs = run_git(root, &["cat-file", "--batch-check=%(objectname)"], &names).await;
    let (files, blobs): (Vec<&Path>, Vec<String>) =
        files.into_iter().cycle().zip(blobs).filter(|(_, blob)| !blob.ends_with(" missing")).unzip();
    if files.is_empty() {
        return HashSet::new();
    }
    // A filter could decrypt the blob, so the bytes themselves are compared.
    let hashes = run_git(root, &["hash-object", "--no-filters", "--stdin-paths"], &format_input("", &files)).await;
    let compared = files.into_iter().zip(blobs.into_iter().zip(hashes));
    compared.filter(|(_, (blob, hash))| blob == hash).map(|(path, _)| root.join(path)).collect()
}

/// Returns the real paths of the signing keys and credential stores that git's configuration names.
pub(super) async fn find_git_credentials(checkout: Option<&Path>, variables: &Variables) -> Vec<PathBuf> {
    let (directory, home) = (checkout.unwrap_or("/".as_ref()), variables.get_path("HOME").unwrap_or_default());
    let settings = run_git(directory, &["config", "--get-regexp", CREDENTIAL_KEYS], &[]).await;
    let expand = |word: &str| match word.strip_prefix("~/").or_else(|| word.strip_prefix("$HOME/")) {
        Some(rest) => home.join(rest),
        None => directory.join(word),
    };
    let named = settings.iter().flat_map(|setting| list_named_files(setting)).map(|word| expand(&word));
    let paths = named.chain(DEFAULT_CREDENTIAL_STORES.map(|name| home.join(name)));
    paths.flat_map(|path| path.canonicalize()).filter(|path| path.is_file()).collect()
}

/// Returns the files that one `KEY VALUE` line of `git config` names.
fn list_named_files(setting: &str) -> Vec<String> {
    let Some((key, value)) = setting.split_once(' ') else { return Vec::new() };
    if !key.ends_with("helper") && !key.ends_with("command") {
        // A public key stands for the private one beside it.
        return vec![value.strip_suffix(".pub").unwrap_or(value).into()];
    }
    let words = shlex::split(&value.replace("--file=", "--file ")).unwrap_or_default();
    let values = words.array_windows().filter(|[option, _]| option == "--file" || option == "-i");
    values.map(|[_, value]| value.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_files_in_git_settings() {
        for (setting, expected) in [
            ("user.signingkey ~/keys/my key.pub", &["~/keys/my key"][..]),
            ("credential.helper store --file=/a/b", &["/a/b"]),
            ("credential.https://a.test.helper store --file '/a/b c'", &["/a/b c"]),
            ("core.sshcommand ssh -i /a/key -F /dev/null", &["/a/key"]),
            ("credential.helper /usr/bin/helper", &[]),
        ] {
            assert_eq!(list_named_files(setting), expected, "{setting}");
        }
    }
}
