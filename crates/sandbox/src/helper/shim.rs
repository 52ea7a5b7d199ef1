//! Stands in for a program that may run on the host, and otherwise runs the real one inside.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use askup_os::search_path::find_program;

use super::{create_argument_error, execute_command};
use crate::{Reply, Request, client, paths};

/// Set for the processes of a `git pull` whose fetch has already run on the host.
const FETCHED_VARIABLE: &str = "ASKUP_FETCHED";

/// `arguments` are the shim's own path and the program's arguments.
pub fn run(arguments: Vec<OsString>) -> io::Result<i32> {
    let [shim, arguments @ ..] = &arguments[..] else { return Err(create_argument_error()) };
    let name = Path::new(shim).file_name().ok_or_else(create_argument_error)?;
    if std::env::var_os(FETCHED_VARIABLE).is_some() && arguments.first().is_some_and(|first| first == "fetch") {
        return Ok(0);
    }
    let words = [name].into_iter().chain(arguments.iter().map(OsString::as_os_str)).map(OsString::from).collect();
    let request = Request::RunCommand { arguments: words, directory: std::env::current_dir()? };
    let has_fetched = match client::send_request(&request)?.0 {
        Reply::Exited(status) => return Ok(status),
        Reply::Failed(message) | Reply::Denied(message) => return Err(io::Error::other(message)),
        reply => reply == Reply::Fetched,
    };

    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut directories: Vec<PathBuf> =
        std::env::split_paths(&search_path).filter(|path| path != Path::new(paths::SHIMS)).collect();
    let Some(program) = find_program(&std::env::join_paths(&directories).map_err(io::Error::other)?, name) else {
        eprintln!("askup: {} is not installed in the sandbox", name.display());
        return Ok(127);
    };
    let mut command = Command::new(&program);
    if has_fetched {
        // Git looks for its subprocesses in `GIT_EXEC_PATH` first, so its own fetch comes back to this shim.
        let exec_path = Command::new(&program).arg("--exec-path").output()?.stdout;
        directories.insert(0, OsString::from_vec(exec_path.trim_ascii_end().into()).into());
        command.env("PATH", std::env::join_paths(directories).map_err(io::Error::other)?);
        command.env("GIT_EXEC_PATH", paths::SHIMS).env(FETCHED_VARIABLE, "1");
    }
    Ok(execute_command(command.arg0(name).args(arguments)))
}
