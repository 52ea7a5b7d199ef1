use std::sync::Arc;
use std::time::Instant;

use askup_policy::settings::{self, Stages};
use askup_terms::{Call, Ruling, Turn};
use parking_lot::Mutex;

use crate::gateway::Gateway;
use crate::prompt::{self, Manner, Situation, Verdict};
use crate::sharing::Recent;
use crate::{Answered, Backend, Judgement, Match, ModelCall, NoAnswer, Refusal, Stage, backend};

/// One configured model. Clones share their calls, their cap and their circuit breaker.
#[derive(Clone)]
pub struct Classifier {
    gateway: Arc<Gateway>,
    /// A block is itself a refusal, and so changes the next sibling's question, though it cannot change the answer.
    blocks: Arc<Mutex<Recent<String>>>,
}

impl Classifier {
    /// Reads the key from the environment. It connects to nothing, and needs no runtime. If the key is missing or the URL
    /// is invalid, each answer says so.
    pub fn new(settings: settings::Classifier) -> Self {
        let backend = backend::configured(&settings);
        Self::with_backend(settings, backend)
    }

    /// With a back end of the caller's, in place of the `api`, `url` and `keyEnv` of the settings.
    pub fn with_backend(settings: settings::Classifier, backend: Box<dyn Backend>) -> Self {
        Self { gateway: Arc::new(Gateway::new(settings, backend)), blocks: Arc::default() }
    }

    pub fn settings(&self) -> &settings::Classifier {
        &self.gateway.settings
    }

    /// False while the circuit breaker is open. It closes by itself after a pause.
    pub fn is_available(&self) -> bool {
        self.gateway.refusal().is_none()
    }

    /// Auto mode's question: would the person want this call to run? `transcript` and `refusals` are oldest first, and
    /// the transcript does not hold the call itself.
    pub async fn judge(&self, call: &Call, transcript: &[Turn], refusals: &[Refusal]) -> Answered<Judgement> {
        let mut calls = Vec::new();
        let answer = match self.run_stages(call, transcript, refusals, &mut calls).await {
            Ok(Verdict::Allow) => Judgement::Allow,
            Ok(Verdict::Block(reason)) => Judgement::Block(reason),
            Err(NoAnswer::TooLong) => Judgement::TooLong,
            Err(NoAnswer::Unavailable(why)) => Judgement::Unavailable(why),
        };
        Answered { answer, calls }
    }

    /// Which of the descriptions of `prompt:` rules fit the call with high confidence, in one model call. That of an
    /// allow rule must fit the whole call, and that of an ask or deny rule any part of it.
    pub async fn match_descriptions(
        &self,
        call: &Call,
        rules: &[(Ruling, &str)],
    ) -> Answered<Result<Vec<Match>, NoAnswer>> {
        let (mut calls, count) = (Vec::new(), rules.len());
        let answer = match prompt::rules(call, rules, self.settings().max_transcript_chars) {
            _ if count == 0 => Ok(Vec::new()),
            Ok(prompt) => {
                self.gateway
                    .ask(Stage::Rules, prompt, move |reply| prompt::read_matches(reply, count), &mut calls)
                    .await
            }
            Err(error) => Err(error),
        };
        Answered { answer, calls }
    }

    async fn run_stages(
        &self,
        call: &Call,
        transcript: &[Turn],
        refusals: &[Refusal],
        calls: &mut Vec<ModelCall>,
    ) -> Result<Verdict, NoAnswer> {
        let situation = Situation::new(call, transcript, refusals, self.settings().max_transcript_chars)?;
        let digest = situation.digest_of_call();
        if let Some(reason) = self.blocks.lock().get(&digest, Instant::now()) {
            return Ok(Verdict::Block(reason));
        }
        let stages: &[_] = match self.settings().stages {
            Stages::Fast => &[(Stage::Fast, Manner::Brief)],
            Stages::Thinking => &[(Stage::Thinking, Manner::Reasoned)],
            Stages::Both => &[(Stage::Fast, Manner::Screen), (Stage::Thinking, Manner::Reasoned)],
        };
        let mut reason = String::new();
        for &(stage, manner) in stages {
            match self.gateway.ask(stage, situation.prompt(manner)?, prompt::read_verdict, calls).await? {
                Verdict::Allow => return Ok(Verdict::Allow),
                Verdict::Block(why) => reason = why,
            }
        }
        self.blocks.lock().insert(digest, reason.clone(), Instant::now());
        Ok(Verdict::Block(reason))
    }
}

/// One [`Classifier`] for each distinct setting, so that projects that name the same model share it.
#[derive(Clone, Default)]
pub struct Classifiers(Arc<Mutex<Vec<Classifier>>>);

impl Classifiers {
    /// Settings are edited while the leader runs, so the oldest is forgotten at this count.
    const MOST: usize = 64;

    pub fn get(&self, settings: &settings::Classifier) -> Classifier {
        let mut known = self.0.lock();
        if let Some(classifier) = known.iter().find(|classifier| classifier.settings() == settings) {
            return classifier.clone();
        }
        if known.len() == Self::MOST {
            known.remove(0);
        }
        known.push_mut(Classifier::new(settings.clone())).clone()
    }
}
