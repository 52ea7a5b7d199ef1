//! Durable messages. A client that fetches a message claims it, so that each message reaches exactly one reader.

use std::collections::{BTreeMap, BTreeSet};

use askup_protocol::record::{Address, Key, Record};
use askup_protocol::{ClientId, Code, Fault, Message, limits};
use foldhash::HashMap;

use crate::machine::effects::Output;
use crate::machine::refuse;

/// The name of whoever is outside every agent and gives no other.
pub const PERSON: &str = "person";
/// The most message text in one reply.
const MAX_REPLY_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Mailbox {
    /// By number.
    unread: BTreeMap<u64, Message>,
    byte_count: usize,
}

#[derive(Default)]
pub struct Messages {
    mailboxes: HashMap<Address, Mailbox>,
    /// The mailbox and the reader of each claimed message, by its number.
    claims: HashMap<u64, (Address, ClientId)>,
}

impl Messages {
    pub fn restore(&mut self, to: Address, message: Message) {
        let mailbox = self.mailboxes.entry(to).or_default();
        mailbox.byte_count += message.text.len();
        mailbox.unread.insert(message.number, message);
    }

    pub fn restore_claim(&mut self, to: Address, number: u64, client: ClientId) {
        self.claims.insert(number, (to, client));
    }

    pub fn insert(&mut self, output: &mut Output, to: Address, message: Message) -> Result<(), Fault> {
        if let Some(Mailbox { unread, byte_count }) = self.mailboxes.get(&to)
            && (unread.len() >= limits::UNREAD_MESSAGES || byte_count + message.text.len() > limits::UNREAD_BYTES)
        {
            let count = unread.len();
            let text = format!("that agent has {count} unread messages of {byte_count} bytes, which is the limit");
            return refuse(Code::Limit, text);
        }
        output.record(Record::Sent { to: to.clone(), message: message.clone() });
        self.restore(to, message);
        Ok(())
    }

    pub fn has_unread(&self, address: &Address) -> bool {
        self.mailboxes.contains_key(address)
    }

    pub fn has_interrupt(&self, address: &Address) -> bool {
        self.mailboxes.get(address).is_some_and(|mailbox| mailbox.unread.values().any(|message| message.interrupt))
    }

    /// Returns up to `limit` of the oldest messages that no other client has claimed, and claims them for `client`.
    pub fn claim(&mut self, output: &mut Output, to: &Address, client: ClientId, limit: Option<u32>) -> Vec<Message> {
        let unread = self.mailboxes.get(to).into_iter().flat_map(|mailbox| mailbox.unread.values());
        let available =
            unread.filter(|message| self.claims.get(&message.number).is_none_or(|(_, reader)| *reader == client));
        let mut byte_count = 0;
        let fitting = available.take(limit.map_or(usize::MAX, |limit| limit.max(1) as usize)).take_while(|message| {
            byte_count += message.text.len();
            byte_count <= MAX_REPLY_BYTES
        });
        let messages: Vec<Message> = fitting.cloned().collect();
        for &Message { number, .. } in &messages {
            if self.claims.insert(number, (to.clone(), client)).is_none() {
                output.record(Record::Claimed { to: to.clone(), number, client });
            }
        }
        messages
    }

    /// Returns the mailboxes in which messages have become available.
    pub fn release_claims(&mut self, output: &mut Output, client: ClientId) -> BTreeSet<Address> {
        let released: BTreeMap<_, _> = self.claims.extract_if(|_, (_, reader)| *reader == client).collect();
        released.keys().for_each(|number| output.drop_record(Key::Claim(*number)));
        released.into_values().map(|(address, _)| address).collect()
    }

    pub fn mark_read(&mut self, output: &mut Output, address: &Address, numbers: &[u64]) {
        let Some(mailbox) = self.mailboxes.get_mut(address) else { return };
        let mut keys = Vec::new();
        for message in numbers.iter().filter_map(|number| mailbox.unread.remove(number)) {
            mailbox.byte_count -= message.text.len();
            keys.push(Key::Message(message.number));
            keys.extend(self.claims.remove(&message.number).map(|_| Key::Claim(message.number)));
        }
        if mailbox.unread.is_empty() {
            self.mailboxes.remove(address);
        }
        output.record(Record::Dropped(keys));
    }

    pub fn clear(&mut self, output: &mut Output, address: &Address) {
        let numbers = self.mailboxes.get(address).into_iter().flat_map(|mailbox| mailbox.unread.keys().copied());
        self.mark_read(output, address, &Vec::from_iter(numbers));
    }
}
