//! Collects the responses to each JSON-RPC batch, which must be returned as one array.

use std::collections::HashMap;

use serde_json::Value;
use tokio_util::bytes::Bytes;

use crate::calls::key;

pub type BatchId = u64;

#[derive(Default)]
pub struct Batches {
    open: HashMap<BatchId, Batch>,
    /// The batch of each request that awaits its response, by the key of the request's id.
    by_request: HashMap<String, BatchId>,
    next_id: BatchId,
}

#[derive(Default)]
struct Batch {
    outstanding_count: usize,
    responses: Vec<Bytes>,
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Opens a batch with these requests. It stays open until they are answered and [`Self::release`] is called.
    pub fn open<'a>(&mut self, request_ids: impl IntoIterator<Item = &'a Value>) -> BatchId {
        self.next_id += 1;
        let mut batch = Batch { outstanding_count: 1, responses: Vec::new() };
        for request in request_ids.into_iter().filter_map(key) {
            self.by_request.entry(request).or_insert_with(|| {
                batch.outstanding_count += 1;
                self.next_id
            });
        }
        self.open.insert(self.next_id, batch);
        self.next_id
    }

    /// Adds a response that no id identifies, such as the error for an invalid member.
    pub fn add_response(&mut self, batch: BatchId, response: Bytes) {
        self.open.entry(batch).and_modify(|batch| batch.responses.push(response));
    }

    /// Returns the line to send for a response: itself if it is in no batch, or the array if it completes one.
    pub fn route_response(&mut self, request_id: &Value, response: Bytes) -> Option<Bytes> {
        let Some(batch) = self.take_request(request_id) else { return Some(response) };
        self.add_response(batch, response);
        self.release(batch)
    }

    /// A cancelled request gets no response. Returns the array if that completes its batch.
    pub fn cancel_request(&mut self, request_id: &Value) -> Option<Bytes> {
        self.take_request(request_id).and_then(|batch| self.release(batch))
    }

    /// Returns the array if nothing else is outstanding. A batch with no response has none.
    pub fn release(&mut self, id: BatchId) -> Option<Bytes> {
        let batch = self.open.get_mut(&id)?;
        batch.outstanding_count -= 1;
        if batch.outstanding_count == 0 { self.open.remove(&id)?.into_array() } else { None }
    }

    /// Returns the responses so far of each incomplete batch, for when no more can arrive.
    pub fn drain(&mut self) -> Vec<Bytes> {
        std::mem::take(self).open.into_values().filter_map(Batch::into_array).collect()
    }

    fn take_request(&mut self, request_id: &Value) -> Option<BatchId> {
        self.by_request.remove(&key(request_id)?)
    }
}

impl Batch {
    fn into_array(self) -> Option<Bytes> {
        let responses = Vec::from_iter(self.responses.iter().map(|response| response.trim_ascii()));
        (!responses.is_empty()).then(|| [b"[", &responses.join(&b',')[..], b"]"].concat().into())
    }
}
