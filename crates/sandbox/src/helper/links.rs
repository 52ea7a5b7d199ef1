//! Controls which symbolic links a mount namespace follows.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::thread::{ThreadNameSpaceType as Namespace, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};

use super::enter::open_init_process;
use super::namespaces::Namespaces;
use super::{create_argument_error, execute_command, mounts};
use crate::channel::{self, path_bytes};
use crate::error::IoContext;
use crate::system;

/// A mount of `source` over `link`, in the vendor's namespace.
#[derive(Serialize, Deserialize)]
pub struct LinkMount {
    #[serde(with = "path_bytes")]
    pub link: PathBuf,
    #[serde(with = "path_bytes")]
    pub source: PathBuf,
}

/// Does nothing if `mount_point` was removed after the layout was built.
pub fn set_link_following(mount_point: &Path, follows_links: bool) -> io::Result<()> {
    match mounts::open_path(mount_point).and_then(|mount| system::set_link_following(mount.as_fd(), follows_links)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.path_context("set nosymfollow, which needs Linux 5.14, on", mount_point),
    }
}

/// Reads the id of a sandbox's init process and a list of [`LinkMount`] from standard input, and performs them.
pub fn mount_links() -> io::Result<i32> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let (init_id, link_mounts): (i32, Vec<LinkMount>) = channel::decode_message(&input)?;
    move_into_thread_name_spaces(open_init_process(init_id)?.as_fd(), Namespace::USER | Namespace::NETWORK)?;
    Namespaces::fetch()?.enter_vendor_mounts()?;
    for LinkMount { link, source } in link_mounts {
        drop(system::detach_mount(link.as_os_str().as_bytes()));
        // If a command has changed the path meanwhile, no link there is followed.
        if let Ok(target) = mounts::open_path(&link)
            && target.metadata()?.is_symlink()
        {
            drop(mounts::bind_mount(&mounts::open_path(source)?, &target, false));
        }
    }
    Ok(0)
}

/// `arguments` are a mount point, and a program with its arguments, which runs with that mount as `nosymfollow`.
pub fn run_without_links(arguments: Vec<OsString>) -> io::Result<i32> {
    let [mount_point, program, arguments @ ..] = &arguments[..] else { return Err(create_argument_error()) };
    set_link_following(mount_point.as_ref(), false)?;
    Ok(execute_command(Command::new(program).args(arguments)))
}
