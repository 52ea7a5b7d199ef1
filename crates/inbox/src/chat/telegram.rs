//! Telegram's Bot API. Updates come by long polling, so nothing has to listen on a port.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use askup_http::{Http, Url};
use askup_protocol::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::service::{Card, Failure, Incoming, Piece, Service};

const API_URL: &str = "https://api.telegram.org";
/// The API counts characters; UTF-16 units are never fewer.
const TEXT_UNITS: usize = 4096;
/// Telegram drops the formatting of any more, which would make links in a request live.
const ENTITIES: usize = 100;
const NOTICE_CHARACTERS: usize = 200;
const POLL: Duration = Duration::from_secs(50);
const CALL_TIME: Duration = Duration::from_secs(20);
const RESPONSE_BYTES: usize = 16 << 20;
const MISSING_RIGHT: [&str; 4] = ["rights to send", "CHAT_WRITE_FORBIDDEN", "CHAT_RESTRICTED", "TOPIC_CLOSED"];

/// One bot in one chat.
pub struct Telegram {
    http: Http,
    /// Its path holds the token.
    base: Url,
    bot: String,
    chat: i64,
    next_update: AtomicI64,
    username: OnceCell<String>,
}

impl Telegram {
    /// `api_url` replaces Telegram's own server.
    pub fn new(token: &str, chat: i64, api_url: Option<&str>) -> Result<Self, Failure> {
        let wrong = |what: &str| Failure::Misconfigured(what.into());
        let token = token.trim();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b":_-".contains(&byte);
        let bot = token.split_once(':').filter(|_| token.bytes().all(is_plain));
        let (bot, _) =
            bot.ok_or_else(|| wrong("the bot's token should look like 123456:ABC-DEF, as @BotFather gave it"))?;
        let base = format!("{}/bot{token}/", api_url.unwrap_or(API_URL).trim_end_matches('/'));
        let base = Url::parse(&base).ok().filter(|url| match url.scheme() {
            "http" => askup_http::is_local(url),
            scheme => scheme == "https",
        });
        let base = base.ok_or_else(|| wrong("telegram.apiUrl must be an https URL, or an http one on this host"))?;
        Ok(Self {
            http: Http::default(),
            base,
            bot: bot.into(),
            chat,
            next_update: AtomicI64::new(0),
            username: OnceCell::new(),
        })
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, body: Value, wait: Duration) -> Result<T, Failure> {
        let url = self.base.join(method).map_err(|error| Failure::Misconfigured(error.to_string()))?;
        let posted = self.http.post_json(&url, askup_http::header::HeaderMap::new(), body.to_string(), RESPONSE_BYTES);
        let response = tokio::time::timeout(wait + CALL_TIME, posted).await;
        let response = response.map_err(|_| Failure::Unavailable("no response in time".into()))?;
        let response = response.map_err(|error| Failure::Unavailable(error.to_string()))?;
        let Ok(reply) = serde_json::from_slice::<Reply<T>>(&response.body) else {
            return Err(Failure::Unavailable(format!("HTTP {}, and not from the Bot API", response.status)));
        };
        let said = askup_text::excerpt(&reply.description, 200);
        let misconfigured = |advice: &str| Err(Failure::Misconfigured(format!("{said}; {advice}")));
        match (reply.result, reply.error_code, reply.parameters) {
            (Some(result), ..) => Ok(result),
            (_, 429, Parameters { retry_after, .. }) => {
                Err(Failure::Busy(Duration::from_secs(retry_after.max(1).into())))
            }
            (.., Parameters { migrate_to_chat_id: Some(chat), .. }) => {
                misconfigured(&format!("set telegram.chatId to {chat}"))
            }
            (_, 401 | 404, _) => misconfigured("check the bot's token"),
            (_, 400 | 403, _) if reply.error_code == 403 || said.contains("chat not found") => {
                misconfigured("check telegram.chatId, and send the bot /start or add it to the group")
            }
            // The server reports a missing right in a group as 400, and an administrator can grant it at any time.
            (_, 400, _) if MISSING_RIGHT.iter().any(|phrase| said.contains(phrase)) => {
                Err(Failure::Unavailable(format!("{said}; let the bot send messages in that chat")))
            }
            (_, 400, _) => Err(Failure::Rejected(said)),
            (_, 409, _) if said.contains("webhook") => misconfigured(
                "askup polls for updates, so give it a bot of its own, or remove this one's webhook with deleteWebhook",
            ),
            (_, 409, _) => Err(Failure::Unavailable(format!("{said}; give each leader a bot of its own"))),
            _ => Err(Failure::Unavailable(said)),
        }
    }

    /// The text goes with entities and no parse mode, so there is no markup to escape.
    fn message(&self, card: &Card) -> Value {
        let (text, entities) = lay_out(card);
        let buttons = card.buttons.iter().map(|button| json!({ "text": button.label, "callback_data": button.reply }));
        let rows: Vec<Vec<_>> = if card.buttons.is_empty() { Vec::new() } else { vec![buttons.collect()] };
        json!({
            "chat_id": self.chat,
            "text": text,
            "entities": entities,
            "link_preview_options": { "is_disabled": true },
            "reply_markup": { "inline_keyboard": rows },
        })
    }

    /// What happened in other chats is left out, and so are forwarded messages, which are someone else's words,
    /// and commands for another bot.
    fn incoming(&self, update: Update) -> Option<Incoming> {
        let now = Timestamp::now();
        if let Some(press) = update.callback_query {
            let message = press.message.filter(|message| message.chat.id == self.chat)?;
            let (user, message) = (press.from.id.to_string(), Some(message.message_id.to_string()));
            return Some(Incoming { user, text: press.data, message, press: Some(press.id), at: now });
        }
        let typed =
            update.message.filter(|message| message.chat.id == self.chat && message.forward_origin.is_none())?;
        let text = match split_bot_name(&typed.text) {
            Some((bot, text)) if bot.eq_ignore_ascii_case(self.username.get()?) => text,
            Some(_) => return None,
            None => typed.text,
        };
        Some(Incoming {
            user: typed.from?.id.to_string(),
            text,
            message: typed.reply_to_message.map(|message| message.message_id.to_string()),
            press: None,
            at: now.min(Timestamp(typed.date.saturating_mul(1000))),
        })
    }
}

impl Service for Telegram {
    const NAME: &str = "Telegram";

    fn conversation(&self) -> String {
        format!("{}/{}", self.bot, self.chat)
    }

    /// A message a second in any chat, and twenty a minute in a group, whose id is negative.
    fn pace(&self) -> Duration {
        Duration::from_secs(if self.chat < 0 { 3 } else { 1 })
    }

    fn fits(&self, card: &Card) -> bool {
        let (text, entities) = lay_out(card);
        text.encode_utf16().count() <= TEXT_UNITS && entities.len() <= ENTITIES
    }

    async fn post(&self, card: &Card) -> Result<String, Failure> {
        let posted: Message = self.call("sendMessage", self.message(card), Duration::ZERO).await?;
        Ok(posted.message_id.to_string())
    }

    async fn edit(&self, message: &str, card: &Card) -> Result<(), Failure> {
        let mut body = self.message(card);
        body["message_id"] = message.parse::<i64>().map_err(|error| Failure::Rejected(error.to_string()))?.into();
        match self.call::<IgnoredAny>("editMessageText", body, Duration::ZERO).await {
            Err(Failure::Rejected(why)) if why.contains("message is not modified") => Ok(()),
            edited => edited.map(drop),
        }
    }

    async fn receive(&self) -> Result<Vec<Incoming>, Failure> {
        let offset = self.next_update.load(Ordering::Relaxed);
        let body =
            json!({ "offset": offset, "timeout": POLL.as_secs(), "allowed_updates": ["message", "callback_query"] });
        let updates: Vec<Value> = self.call("getUpdates", body, POLL).await?;
        if updates.iter().any(|update| update["message"]["text"].as_str().and_then(split_bot_name).is_some()) {
            let get_username = async || Ok(self.call::<Bot>("getMe", json!({}), Duration::ZERO).await?.username);
            self.username.get_or_try_init::<Failure, _, _>(get_username).await?;
        }
        if let Some(last) = updates.last().and_then(|update| update["update_id"].as_i64()) {
            self.next_update.store(last.saturating_add(1), Ordering::Relaxed);
        }
        // One update in an unknown shape must not hold up those behind it.
        Ok(updates.into_iter().filter_map(|update| self.incoming(serde_json::from_value(update).ok()?)).collect())
    }

    async fn acknowledge(&self, press: &str, notice: &str) -> Result<(), Failure> {
        let cut = notice.char_indices().nth(NOTICE_CHARACTERS - 1);
        let text = cut.map_or_else(|| notice.into(), |(end, _)| format!("{}…", &notice[..end]));
        let body = json!({ "callback_query_id": press, "text": text });
        self.call::<IgnoredAny>("answerCallbackQuery", body, Duration::ZERO).await.map(drop)
    }
}

/// Splits `/yes@some_bot code`, which is how a group's members address one bot, into `some_bot` and `/yes code`.
fn split_bot_name(text: &str) -> Option<(&str, String)> {
    let (first_word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    let (command, bot) = first_word.split_once('@').filter(|_| text.starts_with('/'))?;
    Some((bot, format!("{command}{rest}")))
}

/// A card's text, and its entities, which count in UTF-16 units.
fn lay_out(card: &Card) -> (String, Vec<Value>) {
    let (mut whole, mut entities, mut offset) = (String::new(), Vec::new(), 0);
    for piece in &card.pieces {
        let kind = match piece {
            Piece::Plain(_) => None,
            Piece::Strong(_) => Some("bold"),
            Piece::Code(_) => Some("code"),
            Piece::Block(_) => Some("pre"),
        };
        let text = piece.get_text();
        let length = text.encode_utf16().count();
        entities.extend(
            kind.filter(|_| length > 0).map(|kind| json!({ "type": kind, "offset": offset, "length": length })),
        );
        whole.push_str(text);
        offset += length;
    }
    (whole, entities)
}

#[derive(Deserialize)]
struct Reply<T> {
    result: Option<T>,
    #[serde(default)]
    error_code: u16,
    #[serde(default)]
    description: String,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    retry_after: u32,
    migrate_to_chat_id: Option<i64>,
}

#[derive(Deserialize)]
struct Bot {
    username: String,
}

#[derive(Deserialize)]
struct Update {
    message: Option<Message>,
    callback_query: Option<CallbackQuery>,
}

#[derive(Deserialize)]
struct CallbackQuery {
    id: String,
    from: Party,
    message: Option<Message>,
    #[serde(default)]
    data: String,
}

#[derive(Deserialize)]
struct Message {
    message_id: i64,
    date: u64,
    chat: Party,
    from: Option<Party>,
    #[serde(default)]
    text: String,
    reply_to_message: Option<Box<Message>>,
    forward_origin: Option<IgnoredAny>,
}

/// A user or a chat.
#[derive(Deserialize)]
struct Party {
    id: i64,
}
