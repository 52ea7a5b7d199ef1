//! Makes untrusted text safe to show, and redacts secrets.
//!
//! Every function takes time linear in its input, builds no table and borrows where it has nothing to change.

mod json;
mod key_formats;
mod names;
mod secrets;
mod surrogates;
mod visible;

pub use json::{conceal_json, redact_json, redact_value};
pub use secrets::{REDACTED, conceal, holds_secret, redact};
pub use surrogates::replace_lone_surrogates;
pub use visible::{truncate, visible, visible_json, visible_lines, width};

/// Untrusted text as a short, single line for a message or a log: redacted, made visible and cut to `columns`.
pub fn excerpt(text: &str, columns: usize) -> String {
    truncate(&visible(&redact(text.trim())), columns).into_owned()
}
