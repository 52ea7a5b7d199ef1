//! The export, as a receiver built on the official protocol definitions sees it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use askup_audit::telemetry::observer;
use askup_mailbox::Options;
use askup_policy::settings::Telemetry;
use askup_protocol::Behavior;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{metric, number_data_point};
use prost::Message;

use crate::scribe::{Scribe, by_person};

type Received = Arc<Mutex<Vec<(String, Bytes)>>>;

/// A collector on loopback that gives `first_response` to its first request, and accepts all others.
fn start_collector(first_response: impl IntoResponse) -> (tokio::runtime::Runtime, String, Received) {
    let first_response = Arc::new(Mutex::new(Some(first_response.into_response())));
    let (runtime, received) = (tokio::runtime::Runtime::new().unwrap(), Received::default());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, kept) = (format!("http://{}/otlp/", listener.local_addr().unwrap()), received.clone());
    let receive = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        assert_eq!(headers["content-type"], "application/x-protobuf");
        let mut kept = kept.lock().unwrap();
        kept.push((uri.path().into(), body));
        first_response.lock().unwrap().take().unwrap_or_default()
    };
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    (runtime, url, received)
}

fn texts(attributes: &[KeyValue]) -> BTreeMap<&str, &str> {
    let pairs = attributes.iter().filter_map(|pair| match pair.value.as_ref()?.value.as_ref()? {
        any_value::Value::StringValue(text) => Some((pair.key.as_str(), text.as_str())),
        _ => None,
    });
    pairs.collect()
}

fn export(include_input: bool) -> Vec<(String, Bytes)> {
    let ((_runtime, endpoint, received), mut scribe) = (start_collector(()), Scribe::new());
    let from_before = scribe.post(scribe.shell("API_TOKEN=hunter2hunter2 make zebra && ls")).unwrap();
    scribe.write(Options::default());
    scribe.decide(from_before, by_person(Behavior::Deny));
    for path in ["zebra.rs", "b.RS", "c.py"] {
        scribe.answer(scribe.edit(path), Behavior::Allow);
    }
    let observer = observer(Some(&Telemetry { endpoint, headers_env: None, include_input })).unwrap();
    scribe.write(Options { observer, ..Options::default() });
    std::mem::take(&mut received.lock().unwrap())
}

#[test]
fn decisions_and_counters_are_exported_with_no_input() {
    let received = export(false);
    assert!(received.iter().all(|(_, body)| !String::from_utf8_lossy(body).contains("zebra")));
    let bodies = |path: &'static str| received.iter().filter(move |(to, _)| to == path).map(|(_, body)| body.clone());

    let logs =
        bodies("/otlp/v1/logs").map(|body| ExportLogsServiceRequest::decode(body).unwrap().resource_logs.remove(0));
    let events: Vec<_> = logs.flat_map(|mut logs| logs.scope_logs.remove(0).log_records).collect();
    assert_eq!(
        (events.len(), events[0].event_name.as_str(), events[0].time_unix_nano),
        (4, "askup.decision", 1_000_000_000_000)
    );
    let first = texts(&events[0].attributes);
    assert_eq!(["tool", "decision", "source", "agent"].map(|key| first[key]), ["Bash", "deny", "person_once", "lint"]);

    let metrics = ExportMetricsServiceRequest::decode(bodies("/otlp/v1/metrics").next_back().unwrap())
        .unwrap()
        .resource_metrics
        .remove(0);
    assert_eq!(texts(&metrics.resource.as_ref().unwrap().attributes)["service.name"], "askup");
    assert_eq!(texts(&metrics.resource.as_ref().unwrap().attributes)["service.instance.id"].len(), 36);
    let by = |name: &str, key: &str| -> Vec<(String, _)> {
        let found = metrics.scope_metrics[0].metrics.iter().find(|metric| metric.name == name);
        let Some(metric::Data::Sum(sum)) = &found.unwrap().data else { return Vec::new() };
        sum.data_points.iter().map(|point| (texts(&point.attributes)[key].into(), point.value.unwrap())).collect()
    };
    let count = |label: &str, count| (label.to_owned(), number_data_point::Value::AsInt(count));
    assert_eq!(by("askup.edits", "language"), [count("Python", 1), count("Rust", 2)]);
    assert_eq!(by("askup.decisions", "decision"), [count("deny", 1), count("allow", 3)]);
}

#[test]
fn input_that_is_asked_for_is_redacted() {
    let sent: String = export(true).iter().map(|(_, body)| String::from_utf8_lossy(body)).collect();
    assert!(sent.contains("API_TOKEN=[redacted] make zebra") && !sent.contains("hunter2"));
}

/// Exports one decision, and returns the collector's first two requests.
fn export_with_first_response(response: impl IntoResponse) -> Vec<(String, Bytes)> {
    let ((_runtime, endpoint, received), mut scribe) = (start_collector(response), Scribe::new());
    let mut observer =
        observer(Some(&Telemetry { endpoint, headers_env: None, include_input: false })).unwrap().unwrap();
    scribe.post(scribe.shell("ls"));
    observer(&scribe.records);
    let started = std::time::Instant::now();
    while received.lock().unwrap().len() < 2 {
        assert!(started.elapsed().as_secs() < 90);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    received.lock().unwrap().clone()
}

#[test]
fn retry_waits_for_retry_after() {
    let started = std::time::Instant::now();
    let received = export_with_first_response((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "3")]));
    assert_eq!(received[0], received[1]);
    assert!(started.elapsed().as_secs() >= 3);
}

#[test]
fn request_timeout_is_retried_and_oversized_response_is_not() {
    assert_eq!(export_with_first_response(StatusCode::REQUEST_TIMEOUT)[1].0, "/otlp/v1/logs");
    assert_eq!(export_with_first_response(vec![0_u8; 5 << 20])[1].0, "/otlp/v1/metrics");
}

#[test]
fn partial_success_is_counted_and_not_retried() {
    let partial_success = Some(ExportLogsPartialSuccess { rejected_log_records: 1, error_message: "too old".into() });
    let received = export_with_first_response(ExportLogsServiceResponse { partial_success }.encode_to_vec());
    assert_eq!(received[1].0, "/otlp/v1/metrics");
    let mut metrics = ExportMetricsServiceRequest::decode(received[1].1.clone()).unwrap().resource_metrics.remove(0);
    let dropped =
        metrics.scope_metrics.remove(0).metrics.into_iter().find(|metric| metric.name == "askup.telemetry.dropped");
    let Some(metric::Data::Sum(sum)) = dropped.unwrap().data else { unreachable!() };
    assert_eq!(sum.data_points[0].value, Some(number_data_point::Value::AsInt(1)));
}

#[test]
fn bad_settings_name_their_cause() {
    let error = |endpoint: &str, headers_env: Option<&str>| {
        let settings =
            Telemetry { endpoint: endpoint.into(), headers_env: headers_env.map(Into::into), include_input: false };
        observer(Some(&settings)).err().unwrap().to_string()
    };
    assert!(error("localhost:4318", None).contains("must be a URL such as"));
    assert!(error("http://127.0.0.1:9", Some("ASKUP_TEST_UNSET")).contains("ASKUP_TEST_UNSET is not set"));
}

#[test]
fn by_default_nothing_observes() {
    assert!(observer(None).unwrap().is_none());
}
