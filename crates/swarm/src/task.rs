//! A task in one line: a vendor and a prompt, with no swarm file.

use std::num::NonZeroU32;
use std::path::Path;
use std::process::Stdio;

use askup_protocol::{AgentSpec, Launch, RunId, RunSpec, limits};
use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::file::{check_name, number_task};
use crate::{Host, Options, Plan, Task, WorktreeOptions};

const NAME_WORD_COUNT: usize = 4;
const MAX_WORD_LENGTH: usize = 12;
const RUN_NAME_COLUMNS: usize = 60;

/// Each agent of such a task gets a sandbox, a worktree and `merge = true`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PromptTask {
    pub kind: String,
    pub prompt: String,
    /// The number of independent attempts, of which at most one is merged.
    pub count: NonZeroU32,
    /// The default is made from the prompt's first words.
    pub name: Option<String>,
    pub model: Option<String>,
    pub base: Option<String>,
    pub setup: Option<String>,
    pub verify: Option<String>,
    pub sandbox: bool,
}

impl PromptTask {
    pub(crate) fn build_plan(&self, directory: &Path) -> Result<Plan> {
        let count = self.count.get() as usize;
        if count > limits::AGENTS {
            return Err(Error::Invalid(format!(
                "count is {count}, and a run can have at most {} agents",
                limits::AGENTS
            )));
        }
        let name = self.name.clone().unwrap_or_else(|| derive_name(&self.prompt));
        check_name(&name).map_err(Error::Invalid)?;
        let launch = Launch::Vendor { kind: self.kind.clone(), command: Vec::new() };
        let spec = AgentSpec {
            prompt: Some(self.prompt.clone()),
            sandbox: self.sandbox,
            ..AgentSpec::new(&name, launch, directory)
        };
        let worktree = WorktreeOptions {
            base: self.base.clone(),
            setup: self.setup.clone(),
            verify: self.verify.clone(),
            merge: true,
            attempt_group: (count > 1).then_some(name),
            ..WorktreeOptions::default()
        };
        let options = Options { model: self.model.clone(), worktree: Some(worktree), ..Options::default() };
        let task = Task { options, ..Task::new(spec) };
        let tasks =
            if count == 1 { vec![task] } else { (1..=count).map(|number| number_task(&task, number)).collect() };
        let name = format!("{}: {}", directory.display(), askup_text::excerpt(&self.prompt, RUN_NAME_COLUMNS));
        Ok(Plan { run: RunSpec { name, ..RunSpec::default() }, tasks })
    }
}

/// Starts `askup run --kind KIND --prompt PROMPT --count COUNT` in `directory`, in the background.
pub async fn start_task(host: &Host, directory: &Path, kind: &str, prompt: &str, count: NonZeroU32) -> Result<RunId> {
    let mut command = host.build_command("run");
    command.args([
        format!("--kind={kind}"),
        format!("--prompt={prompt}"),
        format!("--count={count}"),
        "--detach".into(),
    ]);
    let output =
        command.current_dir(directory).stdin(Stdio::null()).output().await.with_path("start a task in", directory)?;
    String::from_utf8_lossy(&output.stdout).parse().map_err(|_| {
        let stderr = String::from_utf8_lossy(&output.stderr);
        Error::Invalid(stderr.trim().trim_start_matches("askup: ").into())
    })
}

fn derive_name(prompt: &str) -> String {
    let words = prompt.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.take(NAME_WORD_COUNT).map(|word| &word[..word.len().min(MAX_WORD_LENGTH)]).collect();
    Some(words.join("-").to_ascii_lowercase()).filter(|name| check_name(name).is_ok()).unwrap_or_else(|| "task".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_is_derived_from_first_words() {
        for (prompt, expected) in
            [("Fix the login bug, then test.", "fix-the-login-bug"), ("修复", "task"), ("Person", "task")]
        {
            assert_eq!(derive_name(prompt), expected);
        }
    }
}
