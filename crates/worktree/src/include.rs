//! Copies the ignored files that `.worktreeinclude` names into a new checkout.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::git::{format_path, join_paths, split_fields, to_path};
use crate::repository::Checkout;
use crate::storage::run_blocking;
use crate::untrusted::UntrustedDirectory;

const INCLUDE_FILE: &str = ".worktreeinclude";

/// Copies the files of `source` that are ignored and match its `.worktreeinclude`. Returns their relative paths.
pub(crate) async fn copy_included_files(source: &Checkout, destination: &Path) -> Result<Vec<String>> {
    if !source.root.join(INCLUDE_FILE).is_file() {
        return Ok(Vec::new());
    }
    // Git's own parser takes a byte order mark and CRLF.
    let git = source.to_git();
    let matching = git.command(["ls-files", "-z", "--others", "--ignored", "--exclude-from", INCLUDE_FILE]);
    let matching = matching.read_paths().await?.into_iter().map(|path| Path::new(".").join(path));
    let mut check_ignore = git.command(["check-ignore", "-z", "--stdin"]).with_input(join_paths(matching));
    let output = check_ignore.read_output().await?;
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(check_ignore.to_error(&output));
    }
    let paths: Vec<PathBuf> = split_fields(&output.stdout).filter_map(|p| p.strip_prefix(b"./")).map(to_path).collect();
    let names = paths.iter().map(format_path).collect();
    let (source_root, destination_root) = (source.root.clone(), destination.to_owned());
    let copy = run_blocking(move || {
        let source = UntrustedDirectory::open(&source_root)?;
        paths.iter().try_for_each(|path| {
            copy_file(&source, &source_root, &destination_root, path)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
        })
    });
    copy.await.with_path("copy the files in .worktreeinclude to", destination).map(|()| names)
}

/// Never overwrites a file, nor follows a symbolic link on either side.
fn copy_file(source: &UntrustedDirectory, source_root: &Path, destination_root: &Path, path: &Path) -> io::Result<()> {
    let destination = destination_root.join(path);
    let is_linked = path.ancestors().any(|ancestor| destination_root.join(ancestor).is_symlink());
    // A directory in the listing is a nested repository.
    if is_linked || destination.exists() || source_root.join(path).symlink_metadata()?.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(destination.parent().unwrap_or(destination_root))?;
    if let Ok(target) = source_root.join(path).read_link() {
        return std::os::unix::fs::symlink(target, destination);
    }
    let mut file = source.open_file(path)?;
    let mode = file.metadata()?.permissions().mode() & 0o777;
    io::copy(&mut file, &mut File::options().write(true).create_new(true).mode(mode).open(destination)?).map(drop)
}
