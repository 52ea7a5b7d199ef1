//! The decision event and the counters, as OTLP messages.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use askup_protocol::Timestamp;
use askup_text::{conceal, conceal_json};
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Metric, NumberDataPoint, ResourceMetrics, ScopeMetrics, Sum, metric, number_data_point,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use uuid::Uuid;

use crate::stats::Source;
use crate::subject::Subject;
use crate::{Entry, Fate};

/// Cumulative counters of two leaders, or of one before and after a restart, are separate series.
static INSTANCE_ID: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

const EVENT: &str = "askup.decision";
const OVERFLOW: &str = "otel.metric.overflow";
const INPUT_BYTES: usize = 16 << 10;
/// A worker names its own tools, so their number needs a bound. The rest share one series, as in OpenTelemetry's SDKs.
const SERIES_PER_COUNTER: usize = 2_000;

const LANGUAGES: [(&str, &str); 30] = [
    ("C", "c h"),
    ("C#", "cs"),
    ("C++", "cc cpp cxx hh hpp"),
    ("CSS", "css scss sass less"),
    ("Dart", "dart"),
    ("Elixir", "ex exs"),
    ("Go", "go"),
    ("HTML", "html htm"),
    ("Haskell", "hs"),
    ("JSON", "json jsonc jsonl"),
    ("Java", "java"),
    ("JavaScript", "js jsx mjs cjs"),
    ("Kotlin", "kt kts"),
    ("Lua", "lua"),
    ("Markdown", "md mdx"),
    ("Notebook", "ipynb"),
    ("PHP", "php"),
    ("Python", "py pyi"),
    ("Ruby", "rb"),
    ("Rust", "rs"),
    ("SQL", "sql"),
    ("Scala", "scala"),
    ("Shell", "sh bash zsh"),
    ("Svelte", "svelte"),
    ("Swift", "swift"),
    ("TOML", "toml"),
    ("TypeScript", "ts tsx mts cts"),
    ("Vue", "vue"),
    ("YAML", "yaml yml"),
    ("Zig", "zig"),
];

type Labels = Vec<(&'static str, String)>;

fn attribute(key: &str, value: any_value::Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn text(key: &str, value: impl ToString) -> KeyValue {
    attribute(key, any_value::Value::StringValue(value.to_string()))
}

fn nanos(at: Timestamp) -> u64 {
    at.0.saturating_mul(1_000_000)
}

fn origin() -> (Option<Resource>, Option<InstrumentationScope>) {
    let (name, version) = ("askup", env!("CARGO_PKG_VERSION"));
    let attributes =
        vec![text("service.name", name), text("service.version", version), text("service.instance.id", *INSTANCE_ID)];
    let scope = InstrumentationScope { name: name.into(), version: version.into(), ..InstrumentationScope::default() };
    (Some(Resource { attributes, ..Resource::default() }), Some(scope))
}

/// The language of the file, if the request is an edit.
fn language(entry: &Entry) -> Option<&'static str> {
    let call = &entry.request.call;
    (call.kind() == askup_terms::ToolKind::Write).then(|| {
        let subject = Subject::of(call);
        let extension = Path::new(subject.text()).extension().unwrap_or_default();
        let known = LANGUAGES
            .iter()
            .find(|(_, extensions)| extensions.split(' ').any(|known| extension.eq_ignore_ascii_case(known)));
        known.map_or("other", |(name, _)| name)
    })
}

fn labels(entry: &Entry) -> Labels {
    let source = entry.decision().map_or("none", |decision| Source::of(decision).name()).replace(' ', "_");
    vec![("tool", entry.request.call.tool.clone()), ("decision", Fate::of(entry).name().into()), ("source", source)]
}

/// A reason can quote the input, so it goes out only with the input.
pub(super) fn event(entry: &Entry, include_input: bool) -> LogRecord {
    let request = &entry.request;
    let mut attributes: Vec<_> = labels(entry).into_iter().map(|(key, value)| text(key, value)).collect();
    attributes.extend([
        text("ticket", request.ticket),
        text("agent", &request.asker.name),
        text("policy", entry.ruling),
        attribute("forwarded", any_value::Value::BoolValue(entry.forwarded)),
        attribute("waited_ms", any_value::Value::IntValue(entry.waited().as_millis() as i64)),
    ]);
    attributes.extend(request.asker.run.map(|run| text("run", run)));
    attributes.extend(language(entry).map(|language| text("language", language)));
    if include_input {
        let input = conceal_json(request.call.input.as_str());
        let (kept, rest) = input.split_at(input.floor_char_boundary(INPUT_BYTES));
        attributes.push(text("input", format_args!("{kept}{}", if rest.is_empty() { "" } else { "…" })));
        attributes.push(text("reason", conceal(entry.last_reason())));
    }
    LogRecord {
        time_unix_nano: entry.ending.as_ref().map_or(0, |(at, _)| nanos(*at)),
        observed_time_unix_nano: nanos(Timestamp::now()),
        severity_number: SeverityNumber::Info.into(),
        event_name: EVENT.into(),
        body: text("", EVENT).value,
        attributes,
        ..LogRecord::default()
    }
}

pub(super) fn logs(log_records: Vec<LogRecord>) -> Vec<u8> {
    let (resource, scope) = origin();
    let scope_logs = vec![ScopeLogs { scope, log_records, ..ScopeLogs::default() }];
    ExportLogsServiceRequest { resource_logs: vec![ResourceLogs { resource, scope_logs, ..ResourceLogs::default() }] }
        .encode_to_vec()
}

/// The count of rejected items and the message in a successful response, if it has either.
pub(super) fn parse_partial_success(body: &[u8]) -> Option<(u64, String)> {
    // The response for metrics has the same fields under the same numbers.
    let partial = ExportLogsServiceResponse::decode(body).ok()?.partial_success?;
    let rejected_count = partial.rejected_log_records.try_into().unwrap_or(0);
    (rejected_count > 0 || !partial.error_message.is_empty()).then_some((rejected_count, partial.error_message))
}

/// Returns the message of the `google.rpc.Status` in a failed response, or an empty text if it has none.
pub(super) fn parse_status_message(body: &[u8]) -> String {
    #[derive(Message)]
    struct Status {
        #[prost(string, tag = "2")]
        message: String,
    }
    Status::decode(body).map(|status| status.message).unwrap_or_default()
}

/// Sums since the leader started, by name and unit.
pub(super) struct Counters {
    started_at: Timestamp,
    sums: BTreeMap<(&'static str, &'static str), BTreeMap<Labels, u64>>,
}

impl Counters {
    pub fn new() -> Self {
        Self { started_at: Timestamp::now(), sums: BTreeMap::new() }
    }

    fn sum(&mut self, name: &'static str, unit: &'static str, labels: Labels) -> &mut u64 {
        let series = self.sums.entry((name, unit)).or_default();
        let fits = series.len() < SERIES_PER_COUNTER || series.contains_key(&labels);
        series.entry(if fits { labels } else { vec![(OVERFLOW, String::new())] }).or_default()
    }

    fn add(&mut self, name: &'static str, unit: &'static str, labels: Labels, amount: u64) {
        let sum = self.sum(name, unit, labels);
        *sum = sum.saturating_add(amount);
    }

    pub fn count(&mut self, entry: &Entry) {
        let labels = labels(entry);
        if let Some(language) = language(entry) {
            self.add("askup.edits", "{request}", [&labels[..], &[("language", language.into())]].concat(), 1);
        }
        self.add("askup.wait", "ms", labels.clone(), entry.waited().as_millis() as u64);
        self.add("askup.decisions", "{request}", labels, 1);
        for call in entry.steps.iter().filter_map(|step| step.model_call.as_ref()) {
            let (model, usage) = (("model", call.model.clone()), call.usage);
            for (kind, tokens) in
                [("input", usage.input_tokens), ("output", usage.output_tokens), ("cached", usage.cached_tokens)]
            {
                self.add("askup.classifier.tokens", "{token}", vec![model.clone(), ("type", kind.into())], tokens);
            }
            self.add("askup.classifier.time", "ms", vec![model], call.millis);
        }
    }

    pub fn encode(&mut self, dropped_events: u64) -> Vec<u8> {
        *self.sum("askup.telemetry.dropped", "{event}", Vec::new()) = dropped_events;
        let to_attribute = |(key, value): &(&str, String)| match *key {
            OVERFLOW => attribute(key, any_value::Value::BoolValue(true)),
            _ => text(key, value),
        };
        let point = |(labels, sum): (&Labels, &u64)| NumberDataPoint {
            attributes: labels.iter().map(to_attribute).collect(),
            start_time_unix_nano: nanos(self.started_at),
            time_unix_nano: nanos(Timestamp::now()),
            value: Some(number_data_point::Value::AsInt(i64::try_from(*sum).unwrap_or(i64::MAX))),
            ..NumberDataPoint::default()
        };
        let metrics = self.sums.iter().map(|(&(name, unit), series)| {
            let (data_points, aggregation_temporality) =
                (series.iter().map(point).collect(), AggregationTemporality::Cumulative.into());
            let data = Some(metric::Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic: true }));
            Metric { name: name.into(), unit: unit.into(), data, ..Metric::default() }
        });
        let (resource, scope) = origin();
        let scope_metrics = vec![ScopeMetrics { scope, metrics: metrics.collect(), ..ScopeMetrics::default() }];
        let resource_metrics = vec![ResourceMetrics { resource, scope_metrics, ..ResourceMetrics::default() }];
        ExportMetricsServiceRequest { resource_metrics }.encode_to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflow_attribute_is_boolean() {
        let mut counters = Counters::new();
        (0..=SERIES_PER_COUNTER).for_each(|index| counters.add("a", "1", vec![("tool", index.to_string())], 1));
        let mut request = ExportMetricsServiceRequest::decode(&counters.encode(0)[..]).unwrap();
        let data = request.resource_metrics.remove(0).scope_metrics.remove(0).metrics.remove(0).data;
        let Some(metric::Data::Sum(sum)) = data else { panic!("{data:?}") };
        let expected = [attribute(OVERFLOW, any_value::Value::BoolValue(true))];
        assert!(sum.data_points.iter().any(|point| point.attributes == expected));
    }

    #[test]
    fn status_message_is_read_from_failed_response() {
        assert_eq!(parse_status_message(b"\x08\x03\x12\x07too old"), "too old");
        assert_eq!(parse_status_message(b"404 page not found"), "");
    }
}
