//! Requests that the caller gave an id.
//!
//! An id belongs to one client, so the client is where its decision is remembered. The leader can then forget each
//! decision once it is delivered, and its memory stays flat.

use std::sync::{Arc, Weak};

use askup_protocol::{Code, Decision, Digest, Fault};
use dashmap::DashMap;

use crate::Error;
use crate::link::Release;

pub(crate) type OnDecision = Box<dyn FnOnce(Result<Decision, Error>) + Send + Sync>;

pub(crate) struct Named(DashMap<String, (Digest, State)>);

enum State {
    /// All who asked under this id share one request, which is cancelled when the last of them drops it.
    Open {
        request: Weak<Release>,
        callbacks: Vec<OnDecision>,
    },
    Decided(Box<Decision>),
}

impl Named {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(DashMap::with_shard_amount(4)))
    }

    /// Gives `callback` the decision for `id`, calling `submit` only if no request under that id is open or decided.
    pub fn join(
        self: &Arc<Self>,
        id: String,
        digest: Digest,
        callback: OnDecision,
        submit: impl FnOnce(OnDecision) -> Result<Release, Error>,
    ) -> Result<Option<Arc<Release>>, Error> {
        let fresh = || (digest, State::Open { request: Weak::new(), callbacks: Vec::new() });
        let mut entry = self.0.entry(id.clone()).or_insert_with(fresh);
        if entry.0 != digest {
            let message = format!("the id {id:?} was already used for another tool, input or directory");
            return Err(Fault::new(Code::Conflict, message).into());
        }
        match &mut entry.1 {
            State::Decided(decision) => {
                let decision = Decision::clone(decision);
                drop(entry);
                callback(Ok(decision));
                Ok(None)
            }
            State::Open { request, callbacks } => {
                let shared = match request.upgrade() {
                    Some(open) => open,
                    None => {
                        callbacks.clear();
                        let named = Arc::clone(self);
                        Arc::new(submit(Box::new(move |result| named.finish(&id, &result)))?)
                    }
                };
                *request = Arc::downgrade(&shared);
                callbacks.push(callback);
                Ok(Some(shared))
            }
        }
    }

    /// A request that was not taken leaves its id free.
    fn finish(&self, id: &str, result: &Result<Decision, Error>) {
        let earlier = match result {
            Ok(decision) => {
                let decided = State::Decided(Box::new(decision.clone()));
                self.0.get_mut(id).map(|mut entry| std::mem::replace(&mut entry.1, decided))
            }
            Err(_) => self.0.remove(id).map(|(_, (_, state))| state),
        };
        if let Some(State::Open { callbacks, .. }) = earlier {
            callbacks.into_iter().for_each(|callback| callback(result.clone()));
        }
    }
}
