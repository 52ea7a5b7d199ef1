//! A Bot API server on loopback, written from Telegram's documentation. It refuses what Telegram would refuse.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Json, Router, routing};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::eventually;

pub const TOKEN: &str = "4242:scratch-token_for-tests";
pub const CHAT: i64 = 1001;

/// A message as it stands in the chat.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: i64,
    pub text: String,
    pub entities: Vec<Value>,
    /// Each label, with its callback data.
    pub buttons: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// When each post or edit arrived, the refused ones included.
    pub writes: Vec<Instant>,
    /// How many of the next writes get a 429, and the seconds that it asks for.
    pub floods: (u32, u64),
    /// Calls that broke the API's rules.
    pub faults: Vec<String>,
    pub has_webhook: bool,
    /// The bot lacks the right to send messages.
    pub is_restricted: bool,
    /// How long `answerCallbackQuery` takes to respond.
    pub acknowledge_delay: Duration,
    notices: BTreeMap<String, String>,
    updates: Vec<Value>,
    confirmed: usize,
}

#[derive(Clone)]
struct Shared {
    chat: Arc<Mutex<Chat>>,
    updated: watch::Sender<usize>,
}

pub struct BotApi {
    pub url: String,
    shared: Shared,
    _runtime: tokio::runtime::Runtime,
}

impl BotApi {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Shared { chat: Arc::default(), updated: watch::Sender::new(0) };
        let routes = Router::new().route("/{bot}/{method}", routing::post(call)).with_state(shared.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, shared, _runtime: runtime }
    }

    pub fn chat(&self) -> MutexGuard<'_, Chat> {
        self.shared.chat.lock().unwrap()
    }

    /// Waits for a message that holds all of `words`.
    #[track_caller]
    pub fn message(&self, words: &[&str]) -> Message {
        eventually(&format!("a message with {words:?}"), || {
            let chat = self.chat();
            assert_eq!(chat.faults, [""; 0]);
            chat.messages.iter().find(|message| words.iter().all(|word| message.text.contains(word))).cloned()
        })
    }

    /// Presses a button as it was in `message`, and gives the bot's notice.
    #[track_caller]
    pub fn press(&self, user: i64, message: &Message, label: &str) -> String {
        let (_, data) = message.buttons.iter().find(|(text, _)| text.starts_with(label)).unwrap();
        let id = format!("press-{}", self.chat().updates.len());
        let original = envelope(message.id, &message.text);
        let press = json!({ "id": id, "from": person(user), "chat_instance": "1", "data": data, "message": original });
        self.push("callback_query", press);
        eventually("the press to be acknowledged", || self.chat().notices.get(&id).cloned())
    }

    /// Types a message, and waits until the bot has dealt with it.
    pub fn say(&self, user: i64, text: &str, reply_to: Option<&Message>) {
        let mut message = envelope(9000, text);
        message["from"] = person(user);
        if let Some(original) = reply_to {
            message["reply_to_message"] = envelope(original.id, &original.text);
        }
        let count = self.push("message", message);
        eventually("the message to be confirmed", || (self.chat().confirmed >= count).then_some(()));
    }

    fn push(&self, kind: &str, content: Value) -> usize {
        let mut chat = self.chat();
        let id = chat.updates.len();
        chat.updates.push(json!({ "update_id": id, kind: content }));
        self.shared.updated.send_replace(id + 1);
        id + 1
    }
}

fn person(id: i64) -> Value {
    json!({ "id": id, "is_bot": false, "first_name": "Test" })
}

fn envelope(id: i64, text: &str) -> Value {
    let date = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    json!({ "message_id": id, "date": date, "chat": { "id": CHAT, "type": "private" }, "text": text })
}

fn refusal(code: u16, description: &str) -> Value {
    json!({ "ok": false, "error_code": code, "description": description })
}

async fn call(
    State(shared): State<Shared>,
    Path((bot, method)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let result = match method.as_str() {
        _ if bot != format!("bot{TOKEN}") => Err(refusal(401, "Unauthorized")),
        "getMe" => Ok(json!({ "id": 4242, "is_bot": true, "first_name": "askup", "username": "Askup_test_bot" })),
        "getUpdates" if shared.chat.lock().unwrap().has_webhook => {
            Err(refusal(409, "Conflict: can't use getUpdates method while webhook is active"))
        }
        "getUpdates" => Ok(updates(&shared, &body).await),
        "sendMessage" | "editMessageText" => shared.chat.lock().unwrap().write(&body),
        "answerCallbackQuery" => {
            let result = shared.chat.lock().unwrap().acknowledge(&body);
            let delay = shared.chat.lock().unwrap().acknowledge_delay;
            tokio::time::sleep(delay).await;
            result
        }
        _ => Err(refusal(404, "Not Found")),
    };
    match result {
        Ok(result) => (StatusCode::OK, Json(json!({ "ok": true, "result": result }))),
        Err(refusal) => (refusal["error_code"].to_string().parse().unwrap(), Json(refusal)),
    }
}

async fn updates(shared: &Shared, body: &Value) -> Value {
    let first = {
        let mut chat = shared.chat.lock().unwrap();
        chat.confirmed = chat.confirmed.max(body["offset"].as_u64().unwrap_or(0) as usize);
        chat.confirmed
    };
    let wait = Duration::from_secs(body["timeout"].as_u64().unwrap_or(0));
    drop(tokio::time::timeout(wait, shared.updated.subscribe().wait_for(|count| *count > first)).await);
    shared.chat.lock().unwrap().updates[first..].into()
}

impl Chat {
    fn require(&mut self, holds: bool, description: &str) -> Result<(), Value> {
        if holds {
            return Ok(());
        }
        self.faults.push(description.into());
        Err(refusal(400, &format!("Bad Request: {description}")))
    }

    fn write(&mut self, body: &Value) -> Result<Value, Value> {
        self.writes.push(Instant::now());
        if let (1.., seconds) = self.floods {
            self.floods.0 -= 1;
            let mut flood = refusal(429, &format!("Too Many Requests: retry after {seconds}"));
            flood["parameters"] = json!({ "retry_after": seconds });
            return Err(flood);
        }
        if self.is_restricted {
            return Err(refusal(400, "Bad Request: not enough rights to send text messages to the chat"));
        }
        if body["chat_id"] != CHAT {
            return Err(refusal(400, "Bad Request: chat not found"));
        }
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (text, entities) = (string(&body["text"]), list(&body["entities"]));
        let buttons = list(&body["reply_markup"]["inline_keyboard"]).into_iter().flat_map(|row| list(&row));
        let buttons: Vec<_> =
            buttons.map(|button| (string(&button["text"]), string(&button["callback_data"]))).collect();
        let units = text.encode_utf16().count() as u64;
        let inside = |entity: &Value| entity["offset"].as_u64().unwrap() + entity["length"].as_u64().unwrap() <= units;
        self.require((1..=4096).contains(&text.chars().count()), "message is too long")?;
        self.require(entities.iter().all(inside), "entity ends after the end of the text")?;
        self.require(buttons.iter().all(|(_, data)| (1..=64).contains(&data.len())), "BUTTON_DATA_INVALID")?;
        let id = body["message_id"].as_i64().unwrap_or(self.writes.len() as i64);
        let message = Message { id, text: text.clone(), entities, buttons };
        match self.messages.iter_mut().find(|old| old.id == id) {
            Some(old) if old.text == text && old.buttons == message.buttons => {
                return Err(refusal(400, "Bad Request: message is not modified"));
            }
            Some(old) => *old = message,
            None if body["message_id"].is_null() => self.messages.push(message),
            None => return Err(refusal(400, "Bad Request: message to edit not found")),
        }
        Ok(envelope(id, &text))
    }

    fn acknowledge(&mut self, body: &Value) -> Result<Value, Value> {
        let text = body["text"].as_str().unwrap_or_default();
        self.require(text.chars().count() <= 200, "MESSAGE_TOO_LONG")?;
        self.notices.insert(body["callback_query_id"].as_str().unwrap().into(), text.into());
        Ok(true.into())
    }
}
