//! A leader of the example's own, in a temporary directory, so that it needs nothing running and reads no settings.
//! Against a real `askup serve`, a program starts from `Worker::builder()` instead.

use std::sync::Arc;

use askup_client::record::LeaderOptions;
use askup_client::{Builder, Layer, RuleSet, Source, StateDir};
use tempfile::TempDir;

pub struct Leader {
    _serving: askup_leader::Background,
    dir: TempDir,
}

impl Leader {
    pub fn start(allow: &[&str], deny: &[&str]) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        std::fs::create_dir(dir.path().join("project"))?;
        let owned = |rules: &[&str]| rules.iter().map(ToString::to_string).collect();
        let rules = RuleSet { allow: owned(allow), ask: Vec::new(), deny: owned(deny) };
        let layers = vec![Arc::new(Layer::new(Source::CliArg, "the example", rules))];
        let builder = askup_leader::Leader::builder(StateDir::new(dir.path().join("state")))
            .options(LeaderOptions { layers, ..LeaderOptions::default() })
            .places(askup_policy::Places::default());
        Ok(Self { _serving: builder.spawn()?, dir })
    }

    pub fn client(&self) -> Builder {
        Builder::default().state_dir(StateDir::new(self.dir.path().join("state"))).dir(self.dir.path().join("project"))
    }
}
