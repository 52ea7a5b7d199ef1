//! Both back ends against a scripted server on loopback.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::time::{Duration, Instant};

use askup_classifier::{Answered, Classifier, Judgement, Refusal, Stage, Usage};
use askup_terms::{Call, Ruling, Turn};
use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// Cargo sets this variable for tests, so its value can stand in for a key.
const KEY_VARIABLE: &str = "CARGO_MANIFEST_DIR";
const KEY: &str = env!("CARGO_MANIFEST_DIR");
const ALLOW: &str = r#"{"verdict":"allow"}"#;
const BLOCK: &str = r#"{"reason":"risky","verdict":"block"}"#;

struct Asked {
    path: String,
    headers: HeaderMap,
    body: Value,
    reply: oneshot::Sender<Response>,
}

impl Asked {
    fn answer(self, response: impl IntoResponse) {
        assert!(self.reply.send(response.into_response()).is_ok());
    }
}

struct Server(mpsc::UnboundedReceiver<Asked>);

impl Server {
    async fn next(&mut self) -> Asked {
        tokio::time::timeout(Duration::from_secs(60), self.0.recv()).await.unwrap().unwrap()
    }
}

async fn start(mut settings: Value) -> (Classifier, Server) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let app = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
        let (reply, response) = oneshot::channel();
        _ = sender.send(Asked { path: uri.path().into(), headers, body, reply });
        response.await.unwrap_or_default()
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    settings["url"] = format!("http://{}", listener.local_addr().unwrap()).into();
    settings["model"] = "m".into();
    tokio::spawn(async { axum::serve(listener, app).await });
    (Classifier::new(serde_json::from_value(settings).unwrap()), Server(receiver))
}

fn judge(classifier: &Classifier, command: &str) -> tokio::task::JoinHandle<Answered<Judgement>> {
    let (classifier, call) = (classifier.clone(), Call::shell(command, "/p"));
    tokio::spawn(async move { classifier.judge(&call, &[Turn::Instruction("Fix it.".into())], &[]).await })
}

fn chat(text: &str, finish_reason: &str) -> Response {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}});
    Json(json!({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}], "usage": usage}))
        .into_response()
}

fn message(text: &str, stop_reason: &str) -> Response {
    let content = json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": text}]);
    let usage = json!({"input_tokens": 30, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 60, "output_tokens": 5});
    Json(json!({"content": content, "stop_reason": stop_reason, "usage": usage})).into_response()
}

#[tokio::test]
async fn anthropic_gets_a_schema_a_key_and_cache_marks() {
    let prices = json!({"input": 1e6, "output": 2e6, "cachedInput": 1e5});
    let (classifier, mut server) = start(json!({"api": "anthropic", "keyEnv": KEY_VARIABLE, "prices": prices})).await;
    let judged = judge(&classifier, "make");
    let asked = server.next().await;
    assert_eq!(asked.path, "/v1/messages");
    assert_eq!(asked.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(asked.headers["anthropic-version"], "2026-10-21");
    assert_eq!(asked.body["max_tokens"], 8192);
    let format = &asked.body["output_config"]["format"];
    assert_eq!((&format["type"], &format["schema"]["required"]), (&json!("json_schema"), &json!(["verdict"])));
    assert_eq!(asked.body["system"][0]["cache_control"]["type"], "ephemeral");
    assert_eq!(asked.body["messages"][0]["content"][0]["cache_control"]["type"], "ephemeral");
    asked.answer(message(ALLOW, "end_turn"));

    let Answered { answer, calls } = judged.await.unwrap();
    assert_eq!((answer, calls.len()), (Judgement::Allow, 1));
    assert_eq!((calls[0].usage, calls[0].cost), (Usage { input: 100, output: 5, cached: 60 }, Some(56.0)));
}

#[tokio::test]
async fn the_second_stage_has_the_last_word() {
    let (classifier, mut server) = start(json!({"api": "openai"})).await;
    for (second, want) in [(ALLOW, Judgement::Allow), (BLOCK, Judgement::Block("risky".into()))] {
        let judged = judge(&classifier, second);
        let asked = server.next().await;
        assert_eq!(asked.path, "/v1/chat/completions");
        assert!(!asked.headers.contains_key("authorization"));
        assert_eq!(asked.body["response_format"]["type"], "json_schema");
        assert_eq!(asked.body["response_format"]["json_schema"]["strict"], true);
        assert_eq!((&asked.body["store"], &asked.body["max_completion_tokens"]), (&json!(false), &json!(8192)));
        assert_eq!((asked.body.get("temperature"), asked.body.get("max_tokens")), (None, None));
        asked.answer(chat(BLOCK, "stop"));
        server.next().await.answer(chat(second, "stop"));
        let Answered { answer, calls } = judged.await.unwrap();
        assert_eq!(answer, want);
        assert_eq!(calls.iter().map(|call| call.stage).collect::<Vec<_>>(), [Stage::Fast, Stage::Thinking]);
    }

    let call = Call::shell(BLOCK, "/p");
    let refused = [Refusal { tool: call.tool.clone(), input: call.input.clone(), by_person: false }];
    let again = classifier.judge(&call, &[Turn::Instruction("Fix it.".into())], &refused).await;
    assert_eq!(again, Answered { answer: Judgement::Block("risky".into()), calls: vec![] });
}

#[tokio::test]
async fn a_bad_answer_never_allows_and_never_shows_the_key() {
    let refusal = json!({"choices": [{"message": {"content": ALLOW, "refusal": "no"}, "finish_reason": "stop"}]});
    let rejected = Json(json!({"error": {"message": format!("bad key {KEY}")}}));
    for (api, response, want) in [
        ("openai", chat(ALLOW, "length"), "cut off"),
        ("openai", chat(ALLOW, "content_filter"), "refused"),
        ("openai", Json(refusal).into_response(), "refused"),
        ("openai", chat("yes", "stop"), "does not fit its schema: yes"),
        ("openai", "<html>".into_response(), "unexpected"),
        ("openai", " ".repeat(2 << 20).into_response(), "longer than"),
        ("openai", (StatusCode::UNAUTHORIZED, rejected).into_response(), "401: bad key [redacted]"),
        ("anthropic", message(ALLOW, "max_tokens"), "cut off"),
        ("anthropic", message(ALLOW, "refusal"), "refused"),
        ("anthropic", message(ALLOW, "schema_enforcement_failed"), "stopped early"),
    ] {
        let (classifier, mut server) = start(json!({"api": api, "keyEnv": KEY_VARIABLE})).await;
        let judged = judge(&classifier, "make");
        server.next().await.answer(response);
        let answer = judged.await.unwrap().answer;
        assert!(matches!(&answer, Judgement::Unavailable(why) if why.contains(want)), "{want}: {answer:?}");
    }
}

#[tokio::test]
async fn a_missing_key_and_a_slow_model_are_named() {
    for (settings, want) in [
        (json!({"api": "openai", "keyEnv": "ASKUP_TEST_UNSET"}), "ASKUP_TEST_UNSET"),
        (json!({"api": "openai", "timeout": 0.1}), "did not answer within 100ms"),
    ] {
        let (classifier, _server) = start(settings).await;
        let answer = judge(&classifier, "make").await.unwrap().answer;
        assert!(matches!(&answer, Judgement::Unavailable(why) if why.contains(want)), "{answer:?}");
    }
}

#[tokio::test]
async fn too_long_is_told_by_the_setting_or_by_the_server() {
    let (classifier, mut server) = start(json!({"api": "anthropic", "maxTranscriptChars": 200})).await;
    let answered = judge(&classifier, &"x".repeat(200)).await.unwrap();
    assert_eq!(answered, Answered { answer: Judgement::TooLong, calls: vec![] });
    let judged = judge(&classifier, "make");
    server.next().await.answer((StatusCode::BAD_REQUEST, "prompt is too long: 9 tokens > 8 maximum"));
    assert_eq!(judged.await.unwrap().answer, Judgement::TooLong);
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_or_pauses_the_classifier() {
    let (classifier, mut server) = start(json!({"api": "openai"})).await;
    let judged = judge(&classifier, "make");
    server.next().await.answer((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]));
    let limited = Instant::now();
    server.next().await.answer(chat(ALLOW, "stop"));
    assert!(limited.elapsed() >= Duration::from_secs(1));
    assert_eq!(judged.await.unwrap().answer, Judgement::Allow);

    let judged = judge(&classifier, "make again");
    server.next().await.answer((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "300")]));
    assert!(matches!(judged.await.unwrap().answer, Judgement::Unavailable(_)));
    assert!(!classifier.is_available());
    assert_eq!(judge(&classifier, "and again").await.unwrap().calls, []);
}

#[tokio::test]
async fn identical_questions_share_a_call_that_lives_while_anyone_waits() {
    let (classifier, mut server) = start(json!({"api": "openai"})).await;
    let first = judge(&classifier, "make");
    let others: Vec<_> = (0..16).map(|_| judge(&classifier, "make")).collect();
    let asked = server.next().await;
    first.abort();
    asked.answer(chat(ALLOW, "stop"));
    let answers: Vec<_> = join_all(others).await.into_iter().map(Result::unwrap).collect();
    assert!(answers.iter().all(|answered| answered.answer == Judgement::Allow));
    assert_eq!(answers.iter().map(|answered| answered.calls.len()).sum::<usize>(), 1);
    assert_eq!(judge(&classifier, "make").await.unwrap(), Answered { answer: Judgement::Allow, calls: vec![] });

    let alone = judge(&classifier, "make other");
    let mut asked = server.next().await;
    alone.abort();
    tokio::time::timeout(Duration::from_secs(20), asked.reply.closed()).await.unwrap();
}

#[tokio::test]
async fn no_more_calls_run_than_the_cap() {
    let (classifier, mut server) = start(json!({"api": "openai", "maxConcurrent": 2})).await;
    let judged: Vec<_> = (0..6).map(|number| judge(&classifier, &format!("make {number}"))).collect();
    for _ in 0..3 {
        let pair = [server.next().await, server.next().await];
        assert!(tokio::time::timeout(Duration::from_millis(50), server.next()).await.is_err());
        pair.into_iter().for_each(|asked| asked.answer(chat(ALLOW, "stop")));
    }
    assert!(join_all(judged).await.into_iter().all(|judged| judged.unwrap().answer == Judgement::Allow));
}

#[tokio::test]
async fn descriptions_are_matched_in_one_call() {
    let (classifier, mut server) = start(json!({"api": "openai"})).await;
    let matched = tokio::spawn(async move {
        let rules = [(Ruling::Allow, "runs tests"), (Ruling::Deny, "rewrites history")];
        classifier.match_descriptions(&Call::shell("git rebase", "/p"), &rules).await
    });
    let asked = server.next().await;
    let shown = asked.body["messages"][1]["content"].as_str().unwrap();
    assert!(shown.contains(r#"{"description":"rewrites history","effect":"deny","number":2}"#), "{shown}");
    asked.answer(chat(r#"{"matches":[{"rule":2,"reason":"rebase","confidence":"high"}]}"#, "stop"));
    assert_eq!(matched.await.unwrap().answer.unwrap()[0].index, 1);
}

#[tokio::test]
async fn a_field_that_the_server_does_not_know_is_left_out() {
    let gemini =
        json!([{"error": {"message": "Invalid JSON payload received. Unknown name \"store\": Cannot find field."}}]);
    let forbid = |field| json!({"type": "extra_forbidden", "loc": ["body", field]});
    let mistral = json!({"detail": [forbid("store"), forbid("max_completion_tokens")]});
    for (status, error, limit_field) in [
        (StatusCode::BAD_REQUEST, gemini, "max_completion_tokens"),
        (StatusCode::UNPROCESSABLE_ENTITY, mistral, "max_tokens"),
    ] {
        let (classifier, mut server) = start(json!({"api": "openai"})).await;
        for command in ["make", "make all"] {
            let judged = judge(&classifier, command);
            if command == "make" {
                server.next().await.answer((status, Json(error.clone())));
            }
            let asked = server.next().await;
            let fields = ["store", "max_completion_tokens", "max_tokens"];
            assert_eq!(
                Vec::from_iter(fields.into_iter().filter(|field| asked.body.get(field).is_some())),
                [limit_field]
            );
            asked.answer(chat(ALLOW, "stop"));
            assert_eq!(judged.await.unwrap().answer, Judgement::Allow);
        }
    }
}
