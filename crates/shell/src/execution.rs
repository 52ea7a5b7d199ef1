//! What a command needs from its environment: the host, the network, the project's code and tracked files.

/// The hooks that `git fetch` can fire. They are those of `git pull` where only its fetch runs on the host.
pub const FETCH_HOOKS: &[&str] = &["reference-transaction", "pre-auto-gc"];

/// A simple command that needs the user's credentials or a daemon, and so cannot work in a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostCommand {
    /// The argument vector, without wrappers and assignments. `None` is a word that is computed at run time, and may
    /// expand to any number of arguments.
    pub words: Vec<Option<String>>,
    /// The same words as text, for display.
    pub text: String,
}

/// Whether a command executes code that whoever edits the project controls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ProjectCode {
    #[default]
    None,
    /// It opens the repository in [`Part::directories`](crate::Part::directories), obeys its configuration, and fires
    /// those of `hooks` that exist.
    Git { hooks: &'static [&'static str] },
    /// A build tool, a script or an unknown program.
    Always,
}

/// A network destination that a command line names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// `host` is in lower case, with no trailing dot and no brackets around an IPv6 address.
    Known { host: String, port: u16 },
    /// The host is computed at run time, or is written in a form that clients parse in different ways.
    Computed,
}

impl Endpoint {
    /// Parses the authority of `url`, which is only a prefix of the real value unless `is_complete`. A URL with no
    /// scheme is HTTP. Returns `None` for a `file:` URL.
    pub(crate) fn parse(url: &str, is_complete: bool) -> Option<Self> {
        let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("http", url));
        // pip and npm write `git+https://`.
        let default_port = match scheme.rsplit('+').next().unwrap_or(scheme).to_ascii_lowercase().as_str() {
            "file" => return None,
            "http" | "ws" => 80,
            "https" | "wss" => 443,
            "ftp" => 21,
            "ssh" | "sftp" | "scp" => 22,
            "git" => 9418,
            _ => return Some(Self::Computed),
        };
        let authority_end = rest.find(['/', '?', '#']).or(is_complete.then_some(rest.len()));
        Some(authority_end.and_then(|end| Self::parse_authority(&rest[..end], default_port)).unwrap_or(Self::Computed))
    }

    fn parse_authority(authority: &str, default_port: u16) -> Option<Self> {
        let (user, address) = authority.split_once('@').unwrap_or(("", authority));
        let (host, port, separators) = match address.strip_prefix('[') {
            Some(rest) => {
                rest.split_once(']').filter(|(host, _)| host.contains(':')).map(|(host, port)| (host, port, ":."))?
            }
            None => {
                let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
                (host.strip_suffix('.').unwrap_or(host), port, "-._")
            }
        };
        let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
        let is_plain = !host.is_empty()
            && !user.contains(['\\', '{', '['])
            && host.chars().all(|character| character.is_ascii_alphanumeric() || separators.contains(character));
        is_plain.then(|| Self::Known { host: host.to_ascii_lowercase(), port })
    }
}

/// A git command that prints the contents of tracked files.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TrackedRead {
    /// The operands after `--`, relative to [`Part::directories`](crate::Part::directories), with git's wildcards and
    /// magic prefixes intact. Empty if the command can print any file of the repository.
    pub pathspecs: Vec<String>,
    /// The operands before `--`. git takes each for a revision, or else for a pathspec.
    pub ambiguous_operands: Vec<String>,
    /// It can print files that are tracked only in other commits.
    pub includes_history: bool,
    /// The `PATH` of each operand `REVISION:PATH` . It starts at the repository's root, unless at `./` or `../`.
    pub revision_paths: Vec<String>,
    /// It prints only what `revision_paths` names.
    pub prints_only_operands: bool,
}
