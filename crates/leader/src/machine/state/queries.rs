//! The queries in flight, and the callbacks that take their results.

use std::collections::{BTreeMap, VecDeque};

use askup_protocol::{Code, Fault, Timestamp};

use crate::machine::query::{QUERY_TIMEOUT, Query, QueryId, QueryOutput, TypedQuery};
use crate::machine::{Callback, Machine};

type QueryCallback = Callback<Result<QueryOutput, Fault>>;

#[derive(Default)]
pub struct Queries {
    last_id: u64,
    unsent: VecDeque<(QueryId, Query)>,
    /// Ids rise, so the first entry has the earliest deadline.
    pending: BTreeMap<QueryId, (Timestamp, QueryCallback)>,
}

impl Queries {
    pub fn submit<Q: TypedQuery>(
        &mut self,
        now: Timestamp,
        query: Q,
        callback: impl FnOnce(&mut Machine, Result<Q::Output, Fault>) + 'static,
    ) {
        let extract = |output| Q::extract_output(output).ok_or_else(|| Fault::new(Code::Invalid, "wrong query output"));
        let callback: QueryCallback = Box::new(move |machine, result| callback(machine, result.and_then(extract)));
        self.last_id += 1;
        self.pending.insert(QueryId(self.last_id), (now + QUERY_TIMEOUT, callback));
        self.unsent.push_back((QueryId(self.last_id), query.into_query()));
    }

    pub fn pop_unsent(&mut self) -> Option<(QueryId, Query)> {
        self.unsent.pop_front()
    }

    /// Returns `None` if the query has timed out.
    pub fn complete(&mut self, id: QueryId) -> Option<QueryCallback> {
        self.pending.remove(&id).map(|(_, callback)| callback)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.pending.first_key_value().map(|(_, (deadline, _))| *deadline)
    }

    pub fn pop_expired(&mut self, now: Timestamp) -> Option<QueryCallback> {
        self.next_deadline().filter(|deadline| *deadline <= now)?;
        self.pending.pop_first().map(|(_, (_, callback))| callback)
    }
}
