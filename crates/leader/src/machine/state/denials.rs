//! Recent denials, and those that the person has overruled.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::Arc;

use askup_protocol::record::{Address, Key, Record, Request};
use askup_protocol::{Code, Denial, Fault, GroupId, Ticket};

use super::get_address;
use crate::group::compute_retry_key;
use crate::machine::effects::Output;
use crate::machine::refuse;

const MAX_DENIALS: usize = 200;
const MAX_DENIAL_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Denials {
    recent: VecDeque<Arc<Denial>>,
    byte_count: usize,
    /// Overruled, and not yet retried.
    overruled: VecDeque<(GroupId, Arc<Denial>)>,
}

impl Denials {
    pub fn get_address(denial: &Denial) -> Address {
        denial.agent_id.map_or_else(|| Address::Guest(denial.agent.clone()), Address::Agent)
    }

    pub fn restore(&mut self, denial: Arc<Denial>) {
        if denial.overruled {
            self.overruled.push_back((compute_retry_key(&denial.call), denial));
        } else {
            self.byte_count += denial.call.input.as_str().len();
            self.recent.push_back(denial);
        }
    }

    pub fn insert(&mut self, output: &mut Output, denial: Arc<Denial>) {
        output.record(Record::Denial(Arc::clone(&denial)));
        self.restore(denial);
        while let Some(oldest) = self.evict_oldest() {
            output.drop_record(Key::Denial(oldest.ticket));
        }
    }

    fn evict_oldest(&mut self) -> Option<Arc<Denial>> {
        if self.overruled.len() > MAX_DENIALS {
            return self.overruled.pop_front().map(|(_, denial)| denial);
        }
        (self.recent.len() > MAX_DENIALS || self.byte_count > MAX_DENIAL_BYTES).then(|| self.remove_recent(0))?
    }

    fn remove_recent(&mut self, index: usize) -> Option<Arc<Denial>> {
        self.recent.remove(index).inspect(|denial| self.byte_count -= denial.call.input.as_str().len())
    }

    /// Oldest first.
    pub fn iter_recent(&self) -> impl DoubleEndedIterator<Item = &Arc<Denial>> {
        self.recent.iter()
    }

    pub fn iter_all(&self) -> impl Iterator<Item = &Arc<Denial>> {
        self.recent.iter().chain(self.overruled.iter().map(|(_, denial)| denial))
    }

    /// Returns the denial, or `None` if it was overruled already.
    pub fn overrule(&mut self, output: &mut Output, ticket: Ticket) -> Result<Option<Arc<Denial>>, Fault> {
        if self.overruled.iter().any(|(_, denial)| denial.ticket == ticket) {
            return Ok(None);
        }
        let index = self.recent.iter().position(|denial| denial.ticket == ticket);
        let Some(denial) = index.and_then(|index| self.remove_recent(index)) else {
            let message = format!("{ticket} is not among `askup denials`; a deny rule cannot be overruled");
            return refuse(Code::NotFound, message);
        };
        self.insert(output, Arc::new(Denial { overruled: true, ..Denial::clone(&denial) }));
        Ok(Some(denial))
    }

    /// Removes the overruled denial that `request` retries, if there is one, and returns its ticket.
    pub fn take_overruled(&mut self, output: &mut Output, request: &Request) -> Option<Ticket> {
        let address = LazyCell::new(|| get_address(&request.asker));
        let retry_key = LazyCell::new(|| compute_retry_key(&request.call));
        let index = self
            .overruled
            .iter()
            .position(|(key, denial)| Self::get_address(denial) == *address && *key == *retry_key)?;
        let (_, denial) = self.overruled.remove(index)?;
        output.drop_record(Key::Denial(denial.ticket));
        Some(denial.ticket)
    }
}
