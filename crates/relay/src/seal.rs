//! Signed messages of any size.
//!
//! A message is bincode, cut into parts. Each part is signed by itself, so nothing unsigned is ever buffered:
//!
//! ```text
//! signature (64) | version (1) | key (32) | message id (16) | index (4) | count (4) | bytes
//! ```
//!
//! The signature also covers the subject, which says what kind of message this is and whom it is for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use askup_protocol::{frame, limits};
use bytes::Bytes;
use serde::Serialize;

use crate::error::Result;
use crate::{Keyring, Peer, PublicKey, Role};

const VERSION: u8 = 1;
const OVERHEAD: usize = 64 + 1 + 32 + 16 + 4 + 4;
/// How many messages may be partly received, and how long one may wait for its next part.
const UNFINISHED: (usize, Duration) = (256, Duration::from_secs(30));

fn digest(subject: &str, signed: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_derive_key("askup relay message");
    hasher.update(&(subject.len() as u64).to_le_bytes()).update(subject.as_bytes()).update(signed).finalize()
}

/// The parts of a message, each of at most `room` bytes.
pub(crate) fn seal(
    keyring: &Keyring,
    subject: &str,
    id: u128,
    message: &impl Serialize,
    room: usize,
) -> Result<Vec<Bytes>> {
    let mut framed = Vec::new();
    frame::encode(message, &mut framed)?;
    let pieces = framed[size_of::<u32>()..].chunks(room.saturating_sub(OVERHEAD).max(1));
    let count = (pieces.len() as u32).to_le_bytes();
    let part = |(piece, index): (&[u8], u32)| {
        let key = &keyring.own().key.0[..];
        let mut part = [&[0; 64], &[VERSION][..], key, &id.to_le_bytes(), &index.to_le_bytes(), &count, piece].concat();
        let (signature, signed) = part.split_at_mut(64);
        signature.copy_from_slice(keyring.sign(digest(subject, signed).as_bytes()).as_ref());
        Bytes::from(part)
    };
    Ok(pieces.zip(0..).map(part).collect())
}

/// A whole message from a trusted key.
pub(crate) struct Opened {
    pub from: Peer,
    pub id: u128,
    pub body: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("it has no valid signature")]
    Unsigned,
    #[error("it is from another version of askup")]
    Version,
    #[error("its key, {key}, is not trusted as a {role}'s")]
    Untrusted { key: PublicKey, role: Role, id: u128 },
}

struct Unfinished {
    next: u32,
    body: Vec<u8>,
    touched: Instant,
}

/// Checks parts, and puts them together. A message with a part missing is dropped; its sender tries again.
#[derive(Default)]
pub(crate) struct Opener(HashMap<(PublicKey, u128), Unfinished>);

impl Opener {
    /// The message, if this part is its last.
    pub fn open(
        &mut self,
        keyring: &Keyring,
        role: Role,
        subject: &str,
        part: &[u8],
    ) -> Result<Option<Opened>, Rejection> {
        let Part { version, key, id, index, count, piece } =
            Part::verified(subject, part).ok_or(Rejection::Unsigned)?;
        if version != VERSION {
            return Err(Rejection::Version);
        }
        let from = keyring.find(role, key).ok_or(Rejection::Untrusted { key, role, id })?;
        let mut body = match self.0.remove(&(key, id)) {
            _ if index == 0 => Vec::new(),
            Some(so_far) if so_far.next == index && so_far.body.len() < limits::FRAME_BYTES => so_far.body,
            _ => return Ok(None),
        };
        body.extend_from_slice(piece);
        let next = index.saturating_add(1);
        if next >= count {
            return Ok(Some(Opened { from, id, body }));
        }
        self.0.retain(|_, other| other.touched.elapsed() < UNFINISHED.1);
        if self.0.len() < UNFINISHED.0 {
            self.0.insert((key, id), Unfinished { next, body, touched: Instant::now() });
        }
        Ok(None)
    }

    /// Whether a part has come within this time, of a message that is not whole yet.
    pub fn is_receiving(&self, within: Duration) -> bool {
        self.0.values().any(|message| message.touched.elapsed() < within)
    }
}

struct Part<'a> {
    version: u8,
    key: PublicKey,
    id: u128,
    index: u32,
    count: u32,
    piece: &'a [u8],
}

impl<'a> Part<'a> {
    fn verified(subject: &str, part: &'a [u8]) -> Option<Self> {
        let (signature, signed) = part.split_first_chunk::<64>()?;
        let (&version, rest) = signed.split_first()?;
        let (key, rest) = rest.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        let (index, rest) = rest.split_first_chunk()?;
        let (count, piece) = rest.split_first_chunk()?;
        let (key, id) = (PublicKey(*key), u128::from_le_bytes(*id));
        let (index, count) = (u32::from_le_bytes(*index), u32::from_le_bytes(*count));
        key.signed(digest(subject, signed).as_bytes(), signature).then_some(Self {
            version,
            key,
            id,
            index,
            count,
            piece,
        })
    }
}

#[cfg(test)]
mod tests {
    use askup_protocol::StateDir;

    use super::*;

    fn keyring() -> (Keyring, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        (Keyring::open(&StateDir::new(dir.path())).unwrap(), dir)
    }

    fn open_all(keyring: &Keyring, role: Role, parts: &[Bytes]) -> Result<Option<String>, Rejection> {
        let mut opener = Opener::default();
        let last = parts.iter().try_fold(None, |_, part| opener.open(keyring, role, "to.b", part))?;
        Ok(last.map(|opened| frame::decode(&opened.body).unwrap()))
    }

    #[test]
    fn a_message_opens_only_whole_and_in_order() {
        let ((keyring, _dir), text) = (keyring(), "0123456789".repeat(30));
        let parts = seal(&keyring, "to.b", 7, &text, 200).unwrap();
        assert!(parts.len() == 4 && parts.iter().all(|part| part.len() <= 200));
        assert_eq!(open_all(&keyring, Role::Person, &parts), Ok(Some(text)));
        for order in [&[0, 2, 1, 3][..], &[0, 1, 3], &[1, 2, 3], &[0, 1, 1, 3]] {
            let parts: Vec<_> = order.iter().map(|index| parts[*index].clone()).collect();
            assert_eq!(open_all(&keyring, Role::Person, &parts), Ok(None), "{order:?}");
        }
    }

    #[test]
    fn the_signature_covers_every_byte_and_the_subject() {
        let (keyring, _dir) = keyring();
        let part = seal(&keyring, "to.b", 7, &"yes", 200).unwrap().remove(0);
        for place in 0..part.len() {
            let mut changed = part.to_vec();
            changed[place] ^= 1;
            assert_eq!(open_all(&keyring, Role::Person, &[changed.into()]), Err(Rejection::Unsigned));
            assert_eq!(open_all(&keyring, Role::Person, &[part.slice(..place)]), Err(Rejection::Unsigned));
        }
        let for_another = seal(&keyring, "to.c", 7, &"yes", 200).unwrap();
        assert_eq!(open_all(&keyring, Role::Person, &for_another), Err(Rejection::Unsigned));
    }

    #[test]
    fn a_key_counts_only_in_its_role_and_until_it_is_revoked() {
        let ((sender, _first), (receiver, _second)) = (keyring(), keyring());
        let parts = seal(&sender, "to.b", 7, &"yes", 200).unwrap();
        let untrusted = |role| Err(Rejection::Untrusted { key: sender.own().key, role, id: 7 });
        receiver.trust(Role::Host, sender.own()).unwrap();
        assert_eq!(open_all(&receiver, Role::Host, &parts), Ok(Some("yes".into())));
        assert_eq!(open_all(&receiver, Role::Person, &parts), untrusted(Role::Person));
        receiver.revoke(&sender.own().name).unwrap();
        assert_eq!(open_all(&receiver, Role::Host, &parts), untrusted(Role::Host));
    }
}
