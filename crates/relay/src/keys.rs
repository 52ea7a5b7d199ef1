//! Ed25519 keys, and the names that people know them by.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{ED25519, UnparsedPublicKey};

use crate::error::{Error, Result};

const NAME_BYTES: usize = 64;

/// What identifies a host. As text it is valid in a NATS subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub(crate) [u8; 32]);

/// A key and a name for it, written `NAME:KEY`. The name is the choice of whoever trusts the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub key: PublicKey,
}

impl PublicKey {
    /// What sets this host's tickets and agents apart: five characters in a ticket, and never zero.
    pub(crate) fn tag(self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        (1 << 20) + u32::from_le_bytes([a, b, c, d]) % (31 << 20)
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// Whether `text` can name a host or a label, and so stand in a NATS subject.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len())
        && text.chars().all(|sign| sign.is_ascii_alphanumeric() || "-_".contains(sign))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::Random)?;
    Ok(bytes)
}

pub(crate) fn random_id() -> Result<u128> {
    random().map(u128::from_le_bytes)
}

pub(crate) fn to_text(bytes: &[u8; 32]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn from_text(text: &str) -> Option<[u8; 32]> {
    URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&to_text(&self.0))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.name, self.key)
    }
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why: &str| Error::Invalid(format!("{why}; `askup key` on the other host prints NAME:KEY"));
        let (name, key) = text.trim().split_once(':').ok_or_else(|| invalid("a key needs a name"))?;
        if !is_name(name) {
            return Err(invalid(&format!("a name is up to {NAME_BYTES} letters, digits, `-` and `_`")));
        }
        let key = from_text(key).map(PublicKey).ok_or_else(|| invalid("the key is cut short or mistyped"))?;
        Ok(Self { name: name.into(), key })
    }
}
