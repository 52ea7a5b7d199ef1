//! Which files a scope reads. Each list runs from the weakest to the strongest: rules are pooled, but of two modes
//! or classifiers the later counts.

use std::path::{Path, PathBuf};

use askup_terms::{Scope, Source};

use super::document::Dialect;
use super::file::{Spec, Standing};
use super::trust::Record;
use crate::{Places, Project};

pub(super) const SHARED: &str = "settings.json";
pub(super) const LOCAL: &str = "settings.local.json";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Selection {
    InForce,
    /// With this file in place of flag and project settings.
    Replaced(PathBuf),
    /// Only the scope's own files, as project settings.
    Alone,
}

pub(super) struct SourceFile {
    pub source: Source,
    pub spec: Spec,
    /// Where a rule's `/a` and a relative additional directory start.
    pub base: PathBuf,
}

pub(super) fn of_scope(places: &Places, project: &Project, scope: &Scope, selection: &Selection) -> Vec<SourceFile> {
    let as_project = |path: &PathBuf| SourceFile { base: project.root.clone(), ..named(Source::ProjectSettings, path) };
    let mut in_project = match selection {
        Selection::Alone => return scope.settings.iter().map(as_project).collect(),
        _ => of_project(places, project, &scope.dir),
    };
    let mut flag_files = scope.settings.as_slice();
    if let Selection::Replaced(file) = selection {
        let real = file.canonicalize().ok();
        let is_it = |read: &SourceFile| real.is_some() && read.spec.path.canonicalize().ok() == real;
        if let Some(read) = in_project.iter_mut().find(|read| is_it(read)) {
            read.spec.standing = Standing::Named;
        } else if !outside_projects(places, flag_files).iter().any(is_it) {
            in_project.retain(|file| file.source != Source::ProjectSettings);
            in_project.push(as_project(file));
            flag_files = &[];
        }
    }
    let mut files = outside_projects(places, flag_files);
    let after_user = files.partition_point(|file| file.source == Source::UserSettings);
    files.splice(after_user..after_user, in_project);
    files
}

pub(super) fn outside_projects(places: &Places, flag_files: &[PathBuf]) -> Vec<SourceFile> {
    let own = |source, dir: &Option<PathBuf>, name, dialect| {
        let base = dir.clone()?;
        Some(SourceFile { source, spec: Spec { path: base.join(name), dialect, standing: Standing::Own }, base })
    };
    let user = [
        own(Source::UserSettings, &places.claude_config, SHARED, Dialect::Claude),
        own(Source::UserSettings, &places.config, SHARED, Dialect::Askup),
    ];
    let managed = [
        own(Source::PolicySettings, &places.claude_managed, "managed-settings.json", Dialect::Claude),
        own(Source::PolicySettings, &places.managed, "managed-settings.json", Dialect::Askup),
    ];
    let flags = flag_files.iter().map(|path| named(Source::FlagSettings, path));
    user.into_iter().flatten().chain(flags).chain(managed.into_iter().flatten()).collect()
}

fn named(source: Source, path: &Path) -> SourceFile {
    let spec = Spec { path: path.to_owned(), dialect: Dialect::Askup, standing: Standing::Named };
    SourceFile { source, spec, base: path.parent().unwrap_or(path).to_owned() }
}

/// The settings of each directory from the project's root down to `dir`.
pub(super) fn of_project(places: &Places, project: &Project, dir: &Path) -> Vec<SourceFile> {
    let mut bases: Vec<_> = dir.ancestors().take_while(|ancestor| ancestor.starts_with(&project.root)).collect();
    bases.reverse();
    let mut files = Vec::new();
    for (source, name) in [(Source::ProjectSettings, SHARED), (Source::LocalSettings, LOCAL)] {
        for base in &bases {
            for (owner, dialect) in [(".claude", Dialect::Claude), (".askup", Dialect::Askup)] {
                let here = base.join(owner).join(name);
                if name == SHARED && here.parent() == places.claude_config.as_deref() {
                    continue;
                }
                // A worktree has no copy of what is not committed, so the main checkout's files count there too.
                let key = project.in_main(&here);
                let record = places.config.as_ref().map(|config| Record::path(config, &key));
                let paths = if key == here { vec![here] } else { vec![key.clone(), here] };
                let standing = Standing::Project { key, record, local: name == LOCAL };
                files.extend(paths.into_iter().map(|path| SourceFile {
                    source,
                    spec: Spec { path, dialect, standing: standing.clone() },
                    base: base.to_path_buf(),
                }));
            }
        }
    }
    files
}
