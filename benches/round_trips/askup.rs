//! askup as it ships, with every preset, through its Rust SDK.

use std::process::Command;
use std::rc::Rc;

use askup_client::{Builder, Call, Decider, StateDir};

use crate::common::{self, Process, World};
use crate::trial::Client;

pub fn start(mut askup: Command, world: &World) -> (Process, String) {
    (Process::start(askup.arg("serve")).ready(), world.state().path().display().to_string())
}

pub async fn decide(address: &str, ready: impl FnOnce()) {
    common::allow_everything(Builder::default().state_dir(StateDir::new(address)), ready).await;
}

pub struct Worker {
    worker: askup_client::Worker,
    calls: Rc<[Call]>,
    by: Decider,
}

impl Worker {
    pub async fn connect(world: &World, number: usize, calls: Rc<[Call]>, forwarded: bool) -> Self {
        let worker = world.client().name(format!("worker-{number}")).connect().await.unwrap();
        Self { worker, calls, by: if forwarded { Decider::Person } else { Decider::Policy } }
    }
}

impl Client for Worker {
    async fn round_trip(&mut self, call: usize) {
        let decision = self.worker.ask(self.calls[call].clone()).await.unwrap();
        assert!(decision.is_allow() && decision.by == self.by, "{:?}: {decision:?}", self.calls[call]);
    }
}
