//! This host's signing key, and the keys that it trusts.
//!
//! Both are in the state directory, any use of which is a safety check, and which a sandbox hides.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, str};

use askup_protocol::StateDir;
use parking_lot::Mutex;
use ring::signature::{Ed25519KeyPair, KeyPair, Signature};
use tempfile::NamedTempFile;

use crate::error::{Error, Result, file};
use crate::keys::{self, Peer, PublicKey};
use crate::linux;

/// What a key is trusted for. Neither includes the other, so a build box gains nothing over those who watch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It may answer this host's requests, and give it tasks.
    Person,
    /// Its requests are shown here, and it may take tasks from here.
    Host,
}

/// A host always trusts its own key. A change to the file of the others takes effect with the next message.
pub struct Keyring {
    dir: PathBuf,
    pair: Ed25519KeyPair,
    own: Peer,
    cache: Mutex<Option<(Version, Arc<Names>)>>,
}

type Names = HashMap<(Role, PublicKey), String>;
/// A file's inode, size and time of change, if it exists.
type Version = Option<(u64, u64, i64, i64)>;

impl Keyring {
    /// Makes the key on first use. It is refused inside an agent.
    pub fn open(state_dir: &StateDir) -> Result<Self> {
        if linux::is_below_a_runner() {
            return Err(Error::InsideAgent);
        }
        let dir = state_dir.path().join("relay");
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(file("create", &dir))?;
        let path = dir.join("signing-key");
        if !path.exists() {
            let _lock = lock(&dir)?;
            if !path.exists() {
                replace(&path, &format!("{}\n", keys::to_text(&keys::random()?)))?;
            }
        }
        let damaged = || Error::Invalid(format!("{} is damaged; remove it to get a new key", path.display()));
        let seed = read_text(&path)?.and_then(|text| keys::from_text(text.trim())).ok_or_else(damaged)?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| damaged())?;
        let key = PublicKey(pair.public_key().as_ref().try_into().map_err(|_| damaged())?);
        let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = node.split('.').next().filter(|name| keys::is_name(name)).unwrap_or("host").into();
        Ok(Self { dir, pair, own: Peer { name, key }, cache: Mutex::default() })
    }

    /// This host's public key, under the machine's name.
    pub fn own(&self) -> &Peer {
        &self.own
    }

    /// The other keys that are trusted, in the order in which they were added.
    pub fn trusted(&self) -> Result<Vec<(Role, Peer)>> {
        let path = self.trust_file();
        let text = read_text(&path)?.unwrap_or_default();
        let entry = |(line, number): (&str, usize)| {
            let at_line = |why| Error::Invalid(format!("{}:{number}: {why}", path.display()));
            parse_line(line).map_err(at_line).transpose()
        };
        text.lines().zip(1..).filter_map(entry).collect()
    }

    /// Trusts a key in one more role.
    pub fn trust(&self, role: Role, peer: &Peer) -> Result<()> {
        let _lock = lock(&self.dir)?;
        let trusted = self.trusted()?;
        let refuse = |why: String| Err(Error::Invalid(why));
        if peer.key == self.own.key {
            return refuse("that is this host's own key; give the one that `askup key` prints on the other".into());
        }
        for (_, known) in &trusted {
            let name = &known.name;
            match (known.key == peer.key, known.name == peer.name) {
                (true, false) => return refuse(format!("that key is already trusted under the name {name}")),
                (false, true) => {
                    return refuse(format!(
                        "another key is called {name}; change the name before the colon, or `askup key revoke {name}`"
                    ));
                }
                (false, false) if known.key.tag() == peer.key.tag() => {
                    return refuse(format!(
                        "its tickets would look like {name}'s; remove its signing-key for a new one"
                    ));
                }
                _ => {}
            }
        }
        if trusted.contains(&(role, peer.clone())) {
            return Ok(());
        }
        self.rewrite(|_| true, &format!("{role} {peer}\n"))
    }

    /// Stops trusting the key with this name, in any role.
    pub fn revoke(&self, name: &str) -> Result<()> {
        let _lock = lock(&self.dir)?;
        let is_it = |peer: &Peer| peer.name == name || peer.to_string() == name;
        if !self.trusted()?.iter().any(|(_, peer)| is_it(peer)) {
            return Err(Error::Invalid(format!("no trusted key is called {name}; `askup key list` shows them")));
        }
        self.rewrite(|line| !matches!(parse_line(line), Ok(Some((_, peer))) if is_it(&peer)), "")
    }

    fn rewrite(&self, keep: impl Fn(&str) -> bool, addition: &str) -> Result<()> {
        let text = read_text(&self.trust_file())?.unwrap_or_default();
        let kept = text.lines().filter(|line| keep(line)).flat_map(|line| [line, "\n"]);
        replace(&self.trust_file(), &kept.chain([addition]).collect::<String>())
    }

    /// Who this is, if it is trusted in that role. While the file cannot be read, no other key is.
    pub(crate) fn find(&self, role: Role, key: PublicKey) -> Option<Peer> {
        if key == self.own.key {
            return Some(self.own.clone());
        }
        self.names().get(&(role, key)).map(|name| Peer { name: name.clone(), key })
    }

    /// All that are trusted in a role, this host included.
    pub(crate) fn all(&self, role: Role) -> Vec<Peer> {
        let names = self.names();
        let others = names.iter().filter(|((has, key), _)| *has == role && *key != self.own.key);
        others.map(|((_, key), name)| Peer { name: name.clone(), key: *key }).chain([self.own.clone()]).collect()
    }

    /// The key whose tickets carry this tag. If two share it, neither is found.
    pub(crate) fn with_tag(&self, role: Role, tag: u32) -> Option<Peer> {
        let names = self.names();
        let mut keys = names.keys().filter(|(has, key)| *has == role && key.tag() == tag);
        keys.next().filter(|_| keys.next().is_none()).and_then(|(_, key)| self.find(role, *key))
    }

    fn names(&self) -> Arc<Names> {
        let found = fs::metadata(self.trust_file()).ok();
        let version = found.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let mut cache = self.cache.lock();
        cache.take_if(|(cached, _)| *cached != version);
        let read = || self.trusted().unwrap_or_default().into_iter().map(|(role, peer)| ((role, peer.key), peer.name));
        Arc::clone(&cache.get_or_insert_with(|| (version, Arc::new(read().collect()))).1)
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.pair.sign(message)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    fn trust_file(&self) -> PathBuf {
        self.dir.join("trusted")
    }
}

fn parse_line(line: &str) -> Result<Option<(Role, Peer)>> {
    match line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [role, peer] => Ok(Some((role.parse()?, peer.parse()?))),
        _ => Err(Error::Invalid("expected `person NAME:KEY` or `host NAME:KEY`".into())),
    }
}

/// A file's text without a byte-order mark, if it exists.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok(Some(text.map_err(file("read", path))?.trim_start_matches('\u{feff}').into())),
    }
}

fn lock(dir: &Path) -> Result<File> {
    File::open(dir).and_then(|handle| handle.lock().map(|()| handle)).map_err(file("lock", dir))
}

/// Writes a file that only its owner can read, whole or not at all.
fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(path);
        let mut new = NamedTempFile::new_in(dir)?;
        new.write_all(text.as_bytes())?;
        new.persist(path)?.sync_all()?;
        File::open(dir)?.sync_all()
    };
    write().map_err(file("write", path))
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Person => "person",
            Self::Host => "host",
        })
    }
}

impl str::FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let role = [Self::Person, Self::Host].into_iter().find(|role| text.eq_ignore_ascii_case(&role.to_string()));
        role.ok_or_else(|| Error::Invalid("a key is trusted as a `person` or as a `host`".into()))
    }
}
