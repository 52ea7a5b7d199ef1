//! Paths that lead through a directory which the same command line has just moved or copied.
//!
//! The links in such a directory are not yet where the file system could show them to the caller.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::state::cancel_dots;
use crate::{Access, Effects, Origin, Part, PathUse, Target, limits};

/// Where each new name came from. `None` if that is a pattern, or one of several places.
type Moves = HashMap<PathBuf, Option<String>>;

/// Has each such path judged at its old place too.
pub fn follow(parts: &mut [Part]) {
    let mut moves = Moves::default();
    for part in parts {
        let own = part.paths.len();
        if !moves.is_empty() {
            let judged = part.paths.iter().filter(|path| path.access != Access::Mention);
            let added: Vec<_> = judged
                .filter_map(|path| Some(PathUse { target: target_before(path, &moves)?, ..path.clone() }))
                .collect();
            part.paths.extend(added);
        }
        if part.effects.has(Effects::EDITS) {
            record(&part.paths[..own], &mut moves);
        }
    }
}

fn record(paths: &[PathUse], moves: &mut Moves) {
    let operands = |access| paths.iter().filter(move |path| path.access == access && path.origin == Origin::Operand);
    let sources: Vec<_> = operands(Access::Read).filter(|path| path.walk.is_some()).collect();
    let mut by_name = Moves::default();
    for source in &sources {
        let Some(text) = text(source) else { continue };
        // What has been moved twice is not followed back.
        let is_known = matches!(source.target, Target::Path(_))
            && !moves.contains_key(Path::new(&cancel_dots(text)))
            && target_before(source, moves).is_none();
        by_name.entry(name(text).into()).and_modify(|from| *from = None).or_insert(is_known.then(|| text.to_owned()));
    }
    for (written, to) in operands(Access::Write).filter_map(|path| Some((path, text(path)?))) {
        let from = match written.walk {
            Some(_) => by_name.get(Path::new(name(to))),
            // Only a single source can take the destination's own name.
            None => {
                by_name.values().next().filter(|_| by_name.len() == 1 && matches!(sources[0].target, Target::Path(_)))
            }
        };
        if let Some(from) = from {
            // The first source stands, since a later one moves into the name instead of taking it.
            moves.entry(cancel_dots(to).into()).or_insert(from.clone());
        }
    }
}

fn text(path: &PathUse) -> Option<&str> {
    match &path.target {
        Target::Path(text) | Target::Glob { pattern: text, .. } => Some(text.trim_end_matches('/')),
        Target::Unknown(_) => None,
    }
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn target_before(path: &PathUse, moves: &Moves) -> Option<Target> {
    let text = text(path)?;
    if text.matches('/').count() > limits::PATH_DEPTH {
        return Some(Target::Unknown(text.to_owned()));
    }
    let (from, rest) = text.rmatch_indices('/').find_map(|(at, _)| {
        let (directory, rest) = text.split_at(at);
        Some((moves.get(Path::new(&cancel_dots(directory)))?, rest))
    })?;
    Some(match (from, &path.target) {
        (Some(from), Target::Path(_)) => Target::Path([from, rest].concat()),
        _ => Target::Unknown(text.to_owned()),
    })
}
