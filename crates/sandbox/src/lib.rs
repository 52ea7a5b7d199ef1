//! Confines an agent: a typed specification becomes mounts, a command server and a network proxy.
//!
//! ```text
//! runner ─ bwrap ─ init                 outer namespaces: builds the mounts and repairs them
//!    ├─ enter ─ vendor's program        has the keys, the login files and the model endpoint
//!    │             └─ each command      inner namespaces: has none of these
//!    └─ enter ─ plain command           inner namespaces
//! ```
//!
//! The crate knows no vendor and no policy. Its caller supplies the paths, and decides through [`SandboxHost`].

mod bubblewrap;
mod channel;
pub mod client;
mod environment;
mod error;
mod helper;
mod layout;
mod limits;
mod links;
mod placeholder;
mod proxy;
mod refusal;
mod sandbox;
mod server;
mod spec;
mod storage;
mod system;

pub use self::bubblewrap::build_link_guard;
pub use self::environment::Variables;
pub use self::error::{Error, Result};
pub use self::helper::run_helper_if_requested;
pub use self::layout::find_toolchains;
pub use self::limits::{Enforcement, Limiter};
pub use self::proxy::{Authorization, Destination};
pub use self::refusal::{Access, Refusal};
pub use self::sandbox::{PendingSandbox, Sandbox};
pub use self::server::{Caller, Reply, Request, SandboxHost};
pub use self::spec::{BindMount, ReservedPath, ResourceLimits, SandboxSpec, VendorSpec};
pub use self::storage::Storage;

/// Paths that exist only inside a sandbox.
mod paths {
    /// The directory of all the others.
    pub const ROOT: &str = "/run/askup";
    /// The `askup` program.
    pub const HELPER: &str = "/run/askup/askup";
    /// The host's root directory, while the mounts are built.
    pub const HOST_ROOT: &str = "/run/askup/host";
    /// The command server's socket.
    pub const SERVER_SOCKET: &str = "/run/askup/server";
    /// The first directory on `PATH`, with a script for each program that may run on the host.
    pub const SHIMS: &str = "/run/askup/shims";
    /// Private copies of the vendor's files.
    pub const VENDOR_FILES: &str = "/run/askup/vendor";
    /// The links that are mounted over those which a vendor may follow.
    pub const RESOLVED_LINKS: &str = "/run/askup/links";
    /// A file without permissions, which is mounted over hidden files.
    pub const UNREADABLE_FILE: &str = "/run/askup/unreadable";
    /// An empty file, which is mounted over placeholders.
    pub const EMPTY_FILE: &str = "/run/askup/empty";
}
