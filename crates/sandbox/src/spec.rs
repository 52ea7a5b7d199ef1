//! The specification of a sandbox. All paths are absolute.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Destination, Variables};

#[derive(Clone, Debug, Default)]
pub struct SandboxSpec {
    /// A program whose `main` first calls [`crate::run_helper_if_requested`].
    pub helper_program: PathBuf,
    /// The agent's environment on the host. It locates toolchains, caches and the host's proxy.
    pub variables: Variables,
    /// The names of variables that commands keep even if they look secret.
    pub kept_variables: Vec<String>,
    /// The working directories, without symbolic links.
    pub writable: Vec<PathBuf>,
    /// Readable in addition to the system directories. Missing paths are skipped.
    pub readable: Vec<PathBuf>,
    /// Like `readable`, for paths in which an agent or a cloned repository may have placed symbolic links.
    pub untrusted: Vec<PathBuf>,
    /// Read-only paths inside `writable`, without symbolic links.
    pub protected: Vec<PathBuf>,
    /// Paths inside `writable` that are read-only if they exist, and otherwise cannot be created.
    pub reserved: Vec<ReservedPath>,
    /// Unreadable paths, without symbolic links.
    pub hidden: Vec<PathBuf>,
    /// Paths whose ancestors cannot be renamed, because that would take them out of the rule that covers them.
    pub pinned: Vec<PathBuf>,
    /// Mounted over everything above, parents first.
    pub mounts: Vec<BindMount>,
    /// Ports of the host's loopback interface that are forwarded.
    pub host_ports: Vec<u16>,
    pub limits: ResourceLimits,
    pub vendor: VendorSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReservedPath {
    #[serde(with = "crate::channel::path_bytes")]
    pub path: PathBuf,
    pub is_directory: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindMount {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub is_writable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimits {
    pub max_memory_bytes: Option<u64>,
    pub max_processes: Option<u32>,
}

/// What the program started by [`crate::Sandbox::wrap_vendor`] has, and the commands that it starts do not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VendorSpec {
    /// Prefixes of the names of the secret variables that it keeps. A variable with exactly such a name is a secret.
    pub variable_prefixes: Vec<String>,
    /// Variables that are set for it.
    pub variables: Vec<(&'static str, &'static str)>,
    /// Host directories that it can write. They are created if they are missing.
    pub directories: Vec<PathBuf>,
    /// Host files of which it gets a writable private copy.
    pub copied_files: Vec<PathBuf>,
    /// Host paths that it can only read, inside `directories` or elsewhere.
    pub read_only: Vec<PathBuf>,
    /// Paths inside `directories` that commands can read too.
    pub shared: Vec<PathBuf>,
    /// Directories inside `directories` that are replaced by empty private ones, which commands can write too.
    pub scratch: Vec<PathBuf>,
    /// Paths inside `directories` that its file tools may use.
    pub tool_paths: Vec<PathBuf>,
    /// Destinations that it reaches without authorization.
    pub endpoints: Vec<Destination>,
    /// Hosts of its telemetry, which are refused without a request.
    pub ignored_hosts: Vec<&'static str>,
    /// File names of installed programs that count as part of it, for an adapter that starts the real agent.
    pub subprograms: Vec<String>,
}
