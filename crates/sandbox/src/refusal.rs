//! What a sandbox refuses, and how that is recognized in a command's errors.

use std::fmt;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use serde::{Deserialize, Serialize};

use crate::layout::{Layout, Mount, resolve_path};
use crate::{Destination, ResourceLimits};

const MAX_ERROR_LINES: usize = 32;
const MAX_LINE_BYTES: usize = 2048;
const MAX_WORDS_PER_LINE: usize = 64;
const ASK_OUTSIDE: &str = "`askup exec --outside -- COMMAND` asks to run one command on the host";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    OutsidePath(String),
    ReadOnlyPath(String),
    HiddenPath(String),
    Host { destination: Destination, reason: String },
    HostPort(u16),
    DirectConnection,
    MemoryLimit(u64),
    ProcessLimit(u32),
}

impl Refusal {
    /// Returns the refused path, host or limit.
    pub fn format_target(&self) -> String {
        match self {
            Self::OutsidePath(path) | Self::ReadOnlyPath(path) | Self::HiddenPath(path) => path.clone(),
            Self::Host { destination, .. } => destination.to_string(),
            Self::HostPort(port) => format!("localhost:{port}"),
            Self::DirectConnection => "a direct connection".into(),
            Self::MemoryLimit(_) => "max_memory".into(),
            Self::ProcessLimit(_) => "max_processes".into(),
        }
    }

    pub fn is_network(&self) -> bool {
        matches!(self, Self::Host { .. } | Self::HostPort(_) | Self::DirectConnection)
    }
}

/// Says what was refused and how to ask for it.
impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the sandbox refused {}: ", self.format_target())?;
        match self {
            Self::OutsidePath(_) => write!(
                formatter,
                "it is outside the working directories. {ASK_OUTSIDE}, or the person can add the path to `sandbox_read` or \
                 `additionalDirectories`"
            ),
            Self::ReadOnlyPath(_) => write!(formatter, "it is read-only. {ASK_OUTSIDE}"),
            Self::HiddenPath(_) => write!(
                formatter,
                "it is hidden, as a secret or by a rule. {ASK_OUTSIDE}, or the person can name the file in `sandbox_read`"
            ),
            Self::Host { destination, reason } => {
                write!(formatter, "{reason}. Ask the person for the rule `Network({destination})`")
            }
            Self::HostPort(port) => {
                write!(formatter, "localhost is the sandbox's own. Ask the person for `host_ports = [{port}]`")
            }
            Self::DirectConnection => write!(formatter, "the only route is the proxy in $HTTPS_PROXY. {ASK_OUTSIDE}"),
            Self::MemoryLimit(bytes) => {
                write!(formatter, "the limit is {} MiB. Use less, or ask the person to raise it", bytes >> 20)
            }
            Self::ProcessLimit(count) => {
                write!(formatter, "the limit is {count}. Use fewer, or ask the person to raise it")
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Symptom {
    ReadOnly,
    Denied,
    Missing,
    NoRoute,
    NoListener,
    NoMemory,
    NoProcess,
    Forbidden,
}

/// Lower-case parts of the error messages that a sandbox can cause.
const SYMPTOMS: [(&str, Symptom); 20] = [
    ("not a directory", Symptom::Denied),
    ("file exists", Symptom::Denied),
    ("read-only file system", Symptom::ReadOnly),
    ("resource busy", Symptom::ReadOnly),
    ("permission denied", Symptom::Denied),
    ("no such file", Symptom::Missing),
    ("directory nonexistent", Symptom::Missing),
    ("network is unreachable", Symptom::NoRoute),
    ("enetunreach", Symptom::NoRoute),
    ("could not resolve host", Symptom::NoRoute),
    ("failure in name resolution", Symptom::NoRoute),
    ("eai_again", Symptom::NoRoute),
    ("connection refused", Symptom::NoListener),
    ("econnrefused", Symptom::NoListener),
    ("failed to connect", Symptom::NoListener),
    ("memoryerror", Symptom::NoMemory),
    ("allocate memory", Symptom::NoMemory),
    ("out of memory", Symptom::NoMemory),
    ("fork", Symptom::NoProcess),
    (" 403", Symptom::Forbidden),
];

fn find_symptom(line: &str) -> Option<Symptom> {
    let line = line.to_ascii_lowercase();
    let symptom = SYMPTOMS.iter().find(|(text, _)| line.contains(text))?.1;
    (symptom != Symptom::NoProcess || line.contains("cannot fork") || line.contains("temporarily unavailable"))
        .then_some(symptom)
}

/// Collects the latest lines of an output stream that have a symptom.
#[derive(Default)]
pub struct ErrorScanner {
    partial_line: Vec<u8>,
    error_lines: Vec<String>,
}

impl ErrorScanner {
    pub fn scan_bytes(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES - self.partial_line.len())]);
            if part.ends_with(b"\n") {
                self.finish_line();
            }
        }
    }

    fn finish_line(&mut self) {
        let line = String::from_utf8_lossy(&self.partial_line);
        if find_symptom(&line).is_some() {
            if self.error_lines.len() == MAX_ERROR_LINES {
                self.error_lines.remove(0);
            }
            self.error_lines.push(line.into_owned());
        }
        self.partial_line.clear();
    }

    pub fn finish(mut self) -> Vec<String> {
        self.finish_line();
        self.error_lines
    }
}

/// Tells what a running sandbox does with a path.
pub(crate) struct Inspector {
    pub layout: Layout,
    /// The sandbox's root directory.
    pub root: OwnedFd,
    pub limits: ResourceLimits,
    pub host_ports: Vec<u16>,
}

impl Inspector {
    /// Resolves the symbolic links in `path` as the sandbox sees them, except those in `/proc`.
    pub fn resolve_path(&self, path: &Path) -> Option<PathBuf> {
        self.trace_path(path).0
    }

    /// Like [`Self::resolve_path`], and also returns the links on the way.
    pub fn trace_path(&self, path: &Path) -> (Option<PathBuf>, Vec<PathBuf>) {
        let mut links = Vec::new();
        let real_path = resolve_path(path, |link| {
            let relative = link.strip_prefix("/").ok().filter(|_| !link.starts_with("/proc"))?;
            let target = rustix::fs::readlinkat(&self.root, relative, Vec::new()).ok()?;
            links.push(link.into());
            Some(std::ffi::OsString::from_vec(target.into_bytes()).into())
        });
        (real_path, links)
    }

    fn exists_inside(&self, real_path: &Path) -> bool {
        let relative = real_path.strip_prefix("/").unwrap_or(real_path);
        rustix::fs::statat(&self.root, relative, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).is_ok()
    }

    /// Returns why a command cannot access `real_path`, if the sandbox is the cause.
    pub fn check_path(&self, real_path: &Path, access: Access) -> Option<Refusal> {
        let name = || real_path.display().to_string();
        let mount = self.layout.inner.find_mount(real_path).or_else(|| self.layout.outer.find_mount(real_path));
        // `/tmp` and the directories in the home directory are replaced by private ones.
        let is_only_on_host = || !self.exists_inside(real_path) && real_path.symlink_metadata().is_ok();
        match (mount.map(|(_, mount)| mount), access) {
            _ if real_path.starts_with("/dev") || real_path.starts_with("/proc") => None,
            (Some(Mount::Hidden), _) => Some(Refusal::HiddenPath(name())),
            (None | Some(Mount::Empty), Access::Write) => Some(Refusal::OutsidePath(name())),
            (Some(mount), Access::Write) => (!mount.is_writable()).then(|| Refusal::ReadOnlyPath(name())),
            (_, Access::Read) => is_only_on_host().then(|| Refusal::OutsidePath(name())),
        }
    }

    /// Returns the refusals that explain the `error_lines` of a command that ran in `directory`.
    pub fn find_refusals(&self, error_lines: &[String], directory: &Path) -> Vec<Refusal> {
        let explain_line = |line: &String| {
            let is_separator = |character: char| character.is_whitespace() || "'\"`‘’:,()[]".contains(character);
            // A message starts with the name of the program.
            let subject = line
                .split_once(": ")
                .filter(|(program, rest)| !program.contains(' ') && rest.contains(": "))
                .map_or(&**line, |parts| parts.1);
            let mut words = subject.split(is_separator).filter(|word| !word.is_empty()).take(MAX_WORDS_PER_LINE);
            match find_symptom(line)? {
                // The proxy records its own refusals.
                Symptom::Forbidden => None,
                Symptom::NoRoute => Some(Refusal::DirectConnection),
                Symptom::NoMemory => self.limits.max_memory_bytes.map(Refusal::MemoryLimit),
                Symptom::NoProcess => self.limits.max_processes.map(Refusal::ProcessLimit),
                Symptom::NoListener => {
                    let is_host_port = |port: &u16| !self.host_ports.contains(port) && is_listening_on_host(*port);
                    words.filter_map(|word| word.parse().ok()).find(is_host_port).map(Refusal::HostPort)
                }
                symptom => {
                    words.find_map(|word| self.explain_path(&self.resolve_path(&directory.join(word))?, symptom))
                }
            }
        };
        error_lines.iter().take(MAX_ERROR_LINES).filter_map(explain_line).collect()
    }

    fn explain_path(&self, real_path: &Path, symptom: Symptom) -> Option<Refusal> {
        let read_refusal = self.check_path(real_path, Access::Read);
        match symptom {
            Symptom::Missing => read_refusal.or_else(|| {
                self.check_path(real_path.parent()?, Access::Read)
                    .map(|_| Refusal::OutsidePath(real_path.display().to_string()))
            }),
            Symptom::Denied if !self.layout.reserved.iter().any(|entry| real_path.starts_with(&entry.path)) => {
                read_refusal
            }
            _ => self.check_path(real_path, Access::Write),
        }
    }
}

fn is_listening_on_host(port: u16) -> bool {
    const LISTEN_STATE: &str = "0A";
    let suffix = format!(":{port:04X}");
    let is_listener = |row: &str| matches!(row.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, LISTEN_STATE, ..] if local.ends_with(&suffix));
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(fs::read_to_string)
        .any(|table| table.lines().any(is_listener))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scanner_keeps_error_lines_across_chunks() {
        let mut scanner = ErrorScanner::default();
        for chunk in ["forked the repository\ntouch: /a: Read-only", " file system\nok\n", "cat: b: Permission denied"]
        {
            scanner.scan_bytes(chunk.as_bytes());
        }
        assert_eq!(scanner.finish(), ["touch: /a: Read-only file system\n", "cat: b: Permission denied"]);
    }
}
