//! The environment variables of sandboxed processes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use crate::paths;

/// The port of the proxy on the sandbox's loopback interface.
pub(crate) const PROXY_PORT: u16 = 31280;

const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
/// They name sockets and directories of the host's session, which the sandbox does not have.
const SESSION_VARIABLES: [&str; 7] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "GPG_AGENT_INFO",
    "SSH_AUTH_SOCK",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variables(pub(crate) BTreeMap<OsString, OsString>);

impl Variables {
    /// Returns the environment that `command` would run with. `Command::env_clear` has no effect on it.
    pub fn from_command(command: &Command) -> Self {
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => variables.insert(name.into(), value.into()),
                None => variables.remove(name),
            };
        }
        Self(variables)
    }

    /// Returns the value of `name`, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// Returns the value of `name` if it is an absolute path.
    pub fn get_path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    /// Returns the `PATH` of a sandbox, which starts with the shim directory.
    pub(crate) fn build_sandbox_path(&self) -> OsString {
        let host_path = self.get("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
        [paths::SHIMS.as_ref(), host_path].join(OsStr::new(":"))
    }

    /// Points the variables at the sandbox's proxy, temporary directory and shims.
    pub(crate) fn adapt_to_sandbox(&mut self) {
        self.0.retain(|name, _| {
            let name = name.to_string_lossy().to_ascii_uppercase();
            // This includes `npm_config_https_proxy`, `PIP_PROXY` and `CARGO_HTTP_PROXY`.
            !name.ends_with("_PROXY") && !SESSION_VARIABLES.contains(&&*name)
        });
        let proxy_url = format!("http://127.0.0.1:{PROXY_PORT}");
        let proxies = PROXY_VARIABLES.map(|name| (name, proxy_url.as_str()));
        for (name, value) in proxies.into_iter().chain([("NO_PROXY", "localhost,127.0.0.1,::1")]) {
            self.set(name, value);
            self.set(&name.to_ascii_lowercase(), value);
        }
        self.set("NODE_USE_ENV_PROXY", "1");
        for (_, value) in self.0.iter_mut().filter(|(name, _)| is_temporary_directory_variable(name)) {
            *value = "/tmp".into();
        }
        self.set("TMPDIR", "/tmp");
        self.set("PATH", self.build_sandbox_path());
        // A hard link cannot cross from a cache's mount to the project's.
        self.set("UV_LINK_MODE", "copy");
        if rustix::process::geteuid().is_root() {
            // Root has no capabilities here, so it cannot restore the owners in an archive.
            self.0.entry("TAR_OPTIONS".into()).or_insert_with(|| "--no-same-owner".into());
        }
    }
}

fn is_temporary_directory_variable(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b"TMPDIR") || ["TMP", "TEMP", "TEMPDIR"].iter().any(|listed| name == *listed)
}

/// Returns whether a variable holds a key of the vendor whose variables start with `prefixes`.
pub(crate) fn is_vendor_key(prefixes: &[String], name: &OsStr, value: &OsStr) -> bool {
    let text = name.to_string_lossy();
    prefixes.iter().any(|prefix| text == **prefix || (text.starts_with(prefix) && is_secret_variable(name, value)))
}

/// Splits a `NAME=VALUE` entry of an environment.
pub(crate) fn split_variable(entry: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
    Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
}

/// Returns whether a variable looks secret by its name or its value.
pub(crate) fn is_secret_variable(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_secret_word = |word: &str| ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIALS", "HEADERS"].contains(&word);
    name.rsplit('_').next().is_some_and(is_secret_word)
        || askup_text::holds_secret(&format!("{name}={}", value.to_string_lossy()))
}
