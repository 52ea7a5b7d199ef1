//! What one host has to show.

use askup_client::view::View;
use askup_protocol::{Event, Snapshot};

/// Applies `event` to a host's `listing`. A host whose leader is away lists nothing, since nothing can be answered.
pub(crate) fn apply_event(listing: &mut View, event: &Event) {
    listing.apply(match event {
        Event::Disconnected => {
            let problems = vec!["its leader is away, so its requests are not shown".into()];
            Event::Snapshot(Snapshot { problems, ..Snapshot::default() })
        }
        event => event.clone(),
    });
}

/// About how many bytes an event takes.
pub(crate) fn weight(event: &Event) -> usize {
    400 + match event {
        Event::Pending(request) => request.call.input.as_str().len(),
        Event::Denied(denial) => denial.call.input.as_str().len(),
        Event::Settled(settled) => settled.call.input.as_str().len(),
        Event::Closed { decision: Some(decision), .. } => {
            decision.explanation().len() + decision.updated_input.as_ref().map_or(0, |input| input.as_str().len())
        }
        Event::Agent(agent) => agent.exit.as_ref().map_or(0, |exit| exit.output.len()),
        _ => 0,
    }
}
