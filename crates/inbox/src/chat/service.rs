//! What the bridge needs of a chat service.

use std::time::Duration;

use askup_protocol::Timestamp;
use serde::{Deserialize, Serialize};

/// A chat service, bound to one conversation. It carries text and presses, and decides nothing.
pub trait Service {
    /// For people, and for the log: "Telegram".
    const NAME: &str;

    /// Names the bot and the conversation, so that one's message ids are never used in another.
    fn conversation(&self) -> String;

    /// The least time between two posts or edits.
    fn pace(&self) -> Duration;

    /// Whether one message can hold all of `card`.
    fn fits(&self, card: &Card) -> bool;

    /// Posts a message, and gives its id.
    fn post(&self, card: &Card) -> impl Future<Output = Result<String, Failure>>;

    /// Replaces a message's text and buttons.
    fn edit(&self, message: &str, card: &Card) -> impl Future<Output = Result<(), Failure>>;

    /// Waits for what people do next; the list may be empty. Calling it again confirms that those were dealt with.
    fn receive(&self) -> impl Future<Output = Result<Vec<Incoming>, Failure>>;

    /// Shows a short notice to the person who pressed a button.
    fn acknowledge(&self, press: &str, notice: &str) -> impl Future<Output = Result<(), Failure>>;
}

/// One message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    pub pieces: Vec<Piece>,
    pub buttons: Vec<Button>,
}

/// A stretch of a message. A service shows each as it is, and never reads markup in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// askup's own words.
    Plain(String),
    Strong(String),
    /// Untrusted text within a line. No link, mention or command in it may be live.
    Code(String),
    /// Untrusted lines, likewise.
    Block(String),
}

impl Piece {
    pub fn get_text(&self) -> &str {
        let (Self::Plain(text) | Self::Strong(text) | Self::Code(text) | Self::Block(text)) = self;
        text
    }
}

/// Only a literal is certain to be askup's own words.
impl From<&'static str> for Piece {
    fn from(text: &'static str) -> Self {
        Self::Plain(text.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Button {
    pub label: String,
    /// What a press sends back: the short reply that has the same effect.
    pub reply: String,
}

/// A press of a button, or a typed message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incoming {
    /// The service's id for the person, which they cannot choose.
    pub user: String,
    pub text: String,
    /// The message that has the button, or that was replied to.
    pub message: Option<String>,
    /// For a press, what [`Service::acknowledge`] takes.
    pub press: Option<String>,
    /// When it was sent, or else when it arrived.
    pub at: Timestamp,
}

/// Why a service did not do what was asked. None holds a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("too many requests; it asks for a pause of {} s", .0.as_secs())]
    Busy(Duration),
    /// The same call may work later.
    #[error("{0}")]
    Unavailable(String),
    /// This message will never be accepted.
    #[error("{0}")]
    Rejected(String),
    /// Nothing will work until the settings or the token change.
    #[error("{0}")]
    Misconfigured(String),
}
