//! An OpenAI-compatible server on loopback, whose every answer the test gives.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::support::{DEADLINE, eventually};

pub struct Model {
    pub url: String,
    questions: mpsc::Receiver<Question>,
    calls: Arc<AtomicUsize>,
    _runtime: Runtime,
}

pub struct Question {
    /// All but the system prompt.
    pub text: String,
    pub headers: HeaderMap,
    reply: oneshot::Sender<Response>,
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

impl Model {
    pub fn start() -> Self {
        let ((sender, questions), calls) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&calls);
        let app = axum::Router::new().fallback(async move |headers: HeaderMap, Json(body): Json<Value>| {
            let (reply, response) = oneshot::channel();
            counter.fetch_add(1, Ordering::SeqCst);
            _ = sender.send(Question { text: body["messages"][1]["content"].as_str().unwrap().into(), headers, reply });
            response.await.unwrap_or_default()
        });
        let runtime = runtime();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { url, questions, calls, _runtime: runtime }
    }

    #[track_caller]
    pub fn next(&self) -> Question {
        self.questions.recv_timeout(DEADLINE).unwrap()
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }
}

impl Question {
    pub fn respond(self, response: impl IntoResponse) {
        _ = self.reply.send(response.into_response());
    }

    pub fn finish(self, content: Value, finish_reason: &str) {
        let choice = json!({"message": {"content": content.to_string()}, "finish_reason": finish_reason});
        self.respond(Json(json!({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}})));
    }

    pub fn allow(self) {
        self.finish(json!({"verdict": "allow"}), "stop");
    }

    pub fn block(self, reason: &str) {
        self.finish(json!({"reason": reason, "verdict": "block"}), "stop");
    }

    /// Says that the `prompt:` rule with this description fits.
    #[track_caller]
    pub fn fits(self, description: &str, confidence: &str) {
        let line = self.text.lines().find(|line| line.starts_with(r#"{"rule""#) && line.contains(description)).unwrap();
        let number = &serde_json::from_str::<Value>(line).unwrap()["rule"]["number"];
        self.finish(json!({"matches": [{"rule": number, "reason": "it does", "confidence": confidence}]}), "stop");
    }

    pub fn nothing_fits(self) {
        self.finish(json!({"matches": []}), "stop");
    }

    /// Waits until the leader has hung up.
    #[track_caller]
    pub fn is_dropped(&self) {
        eventually("the model call to be dropped", || self.reply.is_closed().then_some(()));
    }
}
