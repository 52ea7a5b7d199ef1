//! Puts a vendor's prompt in the inbox, and waits for whichever is answered first.

use std::future::pending;
use std::time::Duration;

use askup_agents::hook::{Event, Opinion, Request};
use askup_client::{Ask, Call, Error, Worker};
use futures_util::future::try_join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::settings_hooks::collect_objections;
use crate::verdict::{PolicyResult, apply_visited_project_rules, create_client, judge_request, judge_without_leader};

/// How long a request waits for a leader that has gone, before it is left to the vendor's prompt.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request hides the vendor's prompt while no inbox is open.
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the opinions on the calls of `request`, or none if it was withdrawn. `start_leader` runs if there is no
/// leader, and `vendor_exit` completes if the vendor's process ends.
pub async fn decide_async(
    request: &mut Request,
    start_leader: impl AsyncFnOnce() -> anyhow::Result<()>,
    vendor_exit: impl Future<Output = ()>,
) -> anyhow::Result<Vec<Opinion>> {
    if request.event == Event::BeforeTool {
        let PolicyResult { mut opinions, hook_judge } = judge_request(request)?;
        if let Some(judge) = hook_judge {
            opinions.extend(collect_objections(request, &judge).await);
        }
        return Ok(opinions);
    }
    apply_visited_project_rules(request)?;
    let worker = match create_client(request).connect().await {
        Err(Error::NoLeader(_)) => {
            // If the rules settle it, a leader would have nothing to do.
            let PolicyResult { opinions, hook_judge } = judge_without_leader(request)?;
            if hook_judge.is_none()
                && let Some(Opinion::Decided(_)) = opinions.iter().max_by_key(|opinion| opinion.strictness())
            {
                return Ok(opinions);
            }
            start_leader().await?;
            create_client(request).connect().await?
        }
        result => result?,
    };
    forward_prompt(&worker, request, vendor_exit).await
}

async fn forward_prompt(
    worker: &Worker,
    request: &Request,
    vendor_exit: impl Future<Output = ()>,
) -> anyhow::Result<Vec<Opinion>> {
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    // One deny settles the request, so it ends the wait as an error does.
    let ask =
        async |call: &Call| match worker.ask(request.subagent.iter().fold(Ask::new(call.clone()), Ask::subagent)).await
        {
            Ok(decision) if decision.is_allow() => Ok(Opinion::Decided(decision)),
            result => Err(Box::new(result)),
        };
    tokio::select! {
        opinions = try_join_all(request.calls.iter().map(ask)) => {
            return Ok(opinions.or_else(|result| result.map(|denial| vec![Opinion::Decided(denial)]))?);
        }
        () = wait_for_leader_loss(worker) => {}
        () = wait_until_unattended(worker), if !request.vendor.shows_prompt_during_hook() => {}
        () = request.wait_for_terminal_answer() => {}
        () = vendor_exit => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hangup.recv() => {}
    }
    Ok(Vec::new())
}

async fn wait_for_leader_loss(worker: &Worker) {
    loop {
        worker.until_connected(false).await;
        if timeout(RECONNECT_TIMEOUT, worker.until_connected(true)).await.is_err() {
            return;
        }
    }
}

/// Completes once no inbox is open on a leader that askup started by itself. A person who runs `askup serve` may be
/// answering from the command line.
async fn wait_until_unattended(worker: &Worker) {
    loop {
        sleep(UNATTENDED_TIMEOUT).await;
        match worker.status().await {
            Ok(status) if !status.is_auto => return pending().await,
            Ok(status) if status.watchers > 0 => {}
            _ => return,
        }
    }
}
