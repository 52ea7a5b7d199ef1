//! The inbox in a chat, and the `notify` command for services that askup does not speak.
//!
//! A [`Bridge`] keeps one message for each waiting group in a conversation of any [`Service`], and brings answers back.

mod bridge;
mod card;
mod notify;
mod service;
mod telegram;
mod thread;

pub use bridge::{Bridge, Error};
pub use notify::Notifier;
pub use service::{Button, Card, Failure, Incoming, Piece, Service};
pub use telegram::Telegram;

/// Takes a line for the person's log. It holds no token and no secret of a request.
pub type Report = fn(&str);
