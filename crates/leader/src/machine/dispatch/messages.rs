//! Sending messages. One that nobody could ever read is refused.

use askup_protocol::record::Address;
use askup_protocol::{Code, Fault, Message, limits};

use super::operations::Invocation;
use crate::machine::state::{PERSON, Topic, get_address};
use crate::machine::{Machine, check_size, refuse};

impl Machine {
    pub(super) fn send_message(
        &mut self,
        invocation: &Invocation,
        to: &str,
        text: String,
        interrupt: bool,
    ) -> Result<(), Fault> {
        let principal = invocation.principal;
        check_size("the message", text.len(), limits::MESSAGE_BYTES)?;
        let to = if to == PERSON {
            Address::Guest(PERSON.into())
        } else {
            get_address(&*self.resolve_asker(principal, to)?)
        };
        match &to {
            Address::Guest(name) if name != PERSON && !self.guests.get(name).is_some_and(|guest| guest.has_mailbox) => {
                return refuse(
                    Code::NotFound,
                    format!("{name} gave no name of its own, and reads the messages to `person`"),
                );
            }
            Address::Agent(agent)
                if interrupt && principal.agent().is_some() && !self.agents.is_visible(principal, Some(*agent)) =>
            {
                return refuse(Code::NotPermitted, "only the person or an ancestor can interrupt an agent");
            }
            _ => {}
        }
        let from = match invocation.peer.get_address(principal) {
            Address::Agent(agent) => self.agents.get(agent)?.asker.name.clone(),
            Address::Guest(name) => name,
        };
        self.deliver_message(to, from, text, interrupt)
    }

    pub(super) fn deliver_message(
        &mut self,
        to: Address,
        from: String,
        text: String,
        interrupt: bool,
    ) -> Result<(), Fault> {
        if let Address::Agent(agent) = to
            && let entry = self.agents.get(agent)?
            && !entry.is_active()
        {
            let state = if entry.is_live() { "is stopping" } else { "has ended" };
            return refuse(Code::Ended, format!("{} {state}, and will read no more messages", entry.asker.name));
        }
        let message = Message { number: self.output.allocate_id(), from, text, at: self.output.now, interrupt };
        self.messages.insert(&mut self.output, to.clone(), message)?;
        self.wake_parked(&Topic::Mailbox(to));
        Ok(())
    }
}
