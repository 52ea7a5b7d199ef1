//! A merged worktree is removed, and its settings and files with it. So its calls are judged again as if they had been
//! made in the checkout that it came from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_protocol::record::Agent;
use askup_terms::{Call, Context};

/// The roots of removed worktrees, each with the root that replaces it, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Relocation(Vec<(PathBuf, PathBuf)>);

impl Relocation {
    /// Returns `None` if neither `agent` nor an ancestor worked in a worktree that has been removed.
    pub fn find(agent: &Agent, inherited: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let Some(worktree) = agent.worktree.as_deref().filter(|worktree| !worktree.exists()) else {
            return inherited.cloned();
        };
        // The agent works in the same subdirectory of both.
        let mut roots = worktree.ancestors().zip(agent.spec.dir.ancestors());
        let (removed, source) = roots.find(|(removed, source)| removed.file_name() != source.file_name())?;
        let outer = inherited.into_iter().flat_map(|inherited| inherited.0.iter().cloned());
        Some(Arc::new(Self([(removed.into(), source.into())].into_iter().chain(outer).collect())))
    }

    fn relocate_path(&self, path: &Path) -> PathBuf {
        self.0.iter().fold(path.into(), |path, (removed, source)| match path.strip_prefix(removed) {
            Ok(rest) => source.components().chain(rest.components()).collect(),
            Err(_) => path,
        })
    }

    pub fn relocate_context(&self, context: &Context) -> Arc<Context> {
        let mut context = context.clone();
        for level in &mut context.levels {
            Arc::make_mut(&mut level.scope).dir = self.relocate_path(&level.scope.dir);
        }
        Arc::new(context)
    }

    /// A worktree's name has a random suffix, so its root occurs in an input only as itself.
    pub fn relocate_call(&self, call: &Call) -> Call {
        let escape = |path: &Path| path.to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
        let replace =
            |json: String, (removed, source): &(PathBuf, PathBuf)| json.replace(&escape(removed), &escape(source));
        let input = self.0.iter().fold(call.input.to_string(), replace).parse().unwrap_or_else(|_| call.input.clone());
        Call { input, cwd: self.relocate_path(&call.cwd), ..call.clone() }
    }
}
