//! Inputs that wait for the machine, and how they are cut into batches.

use std::collections::VecDeque;

use askup_protocol::Side;

use crate::machine::Input;

/// Workers' inputs in one batch, of which half are usually acknowledgements. A longer batch would leave the disk and the
/// clients idle while the machine works through it.
const INPUTS_PER_BATCH: usize = 64;
/// Beyond these, whoever adds an input first works some off.
const WAITING_INPUTS: usize = 1024;
const WAITING_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Inputs {
    /// From approvers and from the leader itself. An answer never waits behind a crowd of new requests.
    urgent: VecDeque<(Input, usize)>,
    from_workers: VecDeque<(Input, usize)>,
    bytes: usize,
    /// How many of the workers' inputs have ever been taken.
    taken: u64,
}

impl Inputs {
    pub fn push(&mut self, side: Side, input: Input, bytes: usize) {
        self.bytes += bytes;
        if side == Side::Worker { &mut self.from_workers } else { &mut self.urgent }.push_back((input, bytes));
    }

    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.from_workers.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.urgent.len() + self.from_workers.len() > WAITING_INPUTS || self.bytes > WAITING_BYTES
    }

    /// How many of the workers' inputs have been taken, and how many have come.
    pub fn progress(&self) -> (u64, u64) {
        (self.taken, self.taken + self.from_workers.len() as u64)
    }

    pub fn take_batch(&mut self) -> impl Iterator<Item = Input> {
        let count = self.from_workers.len().min(INPUTS_PER_BATCH);
        self.taken += count as u64;
        self.urgent.drain(..).chain(self.from_workers.drain(..count)).map(|(input, bytes)| {
            self.bytes -= bytes;
            input
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::ConnId;

    #[test]
    fn an_approver_goes_before_a_crowd_and_each_side_keeps_its_order() {
        let mut inputs = Inputs::default();
        for number in 0..102 {
            inputs.push(
                if number < 100 { Side::Worker } else { Side::Approver },
                Input::Disconnected(ConnId(number)),
                9,
            );
        }
        let mut order = Vec::new();
        while !inputs.is_empty() {
            order.extend(inputs.take_batch().filter_map(|input| match input {
                Input::Disconnected(ConnId(number)) => Some(number),
                _ => None,
            }));
        }
        assert_eq!(order, Vec::from_iter((100..102).chain(0..100)));
        assert_eq!((inputs.progress(), inputs.bytes), ((100, 100), 0));
    }
}
