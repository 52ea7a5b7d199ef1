//! The opt-in export to an OpenTelemetry collector.

mod exporter;
mod otlp;

use askup_mailbox::Observer;
use askup_policy::settings::Telemetry;

use self::exporter::Exporter;
use crate::Error;
use crate::entry::{Joiner, ticket_of};

/// The mailbox's observer for these settings, or `None` if there are none. Dropping it sends what is left. An error
/// here is no reason to stop deciding.
pub fn observer(settings: Option<&Telemetry>) -> Result<Option<Observer>, Error> {
    let Some(exporter) = settings.map(Exporter::start).transpose()? else { return Ok(None) };
    let mut joiner = Joiner::default();
    Ok(Some(Box::new(move |records| {
        let of_requests = records.iter().filter(|record| ticket_of(record).is_some());
        of_requests.filter_map(|record| joiner.apply(record.clone())).for_each(|entry| exporter.offer(entry));
    })))
}
