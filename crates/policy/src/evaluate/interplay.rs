//! Files are looked up before the line runs, but one command can change what the next one finds.

use askup_shell::{Access, Target};

use super::files::{Blind, FileUse, Reach, splits};
use super::request::Step;
use crate::{FileSystem, Kind, path};

/// With more places than this that could get a link, every path of the line is in doubt.
const MAX_PLANTED: usize = 256;

/// Marks as unknown what depends on files that another step of the same line puts in place.
pub(super) fn mark(steps: &mut [Step], fs: &dyn FileSystem) {
    let planters = steps.iter().enumerate().filter(|(_, step)| could_plant_link(step, fs));
    let planted: Vec<_> = planters
        .flat_map(|(at, step)| written(step).map(move |dir| (at, dir.to_owned())))
        .take(MAX_PLANTED + 1)
        .collect();
    for (at, step) in steps.iter_mut().enumerate().filter(|_| !planted.is_empty()) {
        // Loops and background jobs can run an earlier step later. But `mkdir out && cp -r src out` is harmless.
        let goes_through = |file: &&FileUse| {
            planted.len() > MAX_PLANTED
                || planted.iter().filter(|(planter, _)| *planter != at).any(|(planter, dir)| {
                    let prepares = *planter > at && !matches!(file.access, Access::Read | Access::Scan);
                    path::below(file.place.real(), dir).is_some_and(|rest| !(rest.is_empty() && prepares))
                })
        };
        let mut reached =
            step.touched.files.iter().filter(|file| file.access != Access::Mention && file.reach != Reach::Visited);
        step.touched.blind.extend(reached.find(goes_through).map(|file| Blind {
            access: file.access,
            what: format!("{}, where another command of the line could put a link", file.place.given),
        }));
    }
    let is_odd = |form: &&str| path::file_name(form).starts_with('-') || splits(path::file_name(form));
    let Some(odd) = steps.iter().flat_map(written).find(is_odd).map(str::to_owned) else { return };
    for part in steps.iter_mut().flat_map(|step| &mut step.command) {
        let takes_names = part.paths.iter().any(|usage| {
            let as_option = matches!(usage.target, Target::Glob { may_be_option: true, .. });
            (as_option && path::file_name(&odd).starts_with('-'))
                || usage.walk.as_ref().is_some_and(|walk| walk.splits_names)
        });
        if takes_names {
            part.unknown
                .get_or_insert_with(|| format!("the line itself creates {odd}, whose name would be misread").into());
        }
    }
}

fn written(step: &Step) -> impl Iterator<Item = &str> {
    step.touched
        .files
        .iter()
        .filter(|file| file.access == Access::Write && file.reach != Reach::Visited)
        .map(|file| file.place.real())
}

/// Whether the step makes a link, or copies or moves one, or a directory that could hold one.
fn could_plant_link(step: &Step, fs: &dyn FileSystem) -> bool {
    let Some(part) = step.command.as_ref().filter(|_| written(step).next().is_some()) else { return false };
    let mut sources =
        step.touched.files.iter().filter(|file| file.access == Access::Read && file.reach != Reach::Visited);
    part.spellings.iter().any(|spelling| spelling.text.starts_with("ln "))
        // `sed -i` rewrites its files, and copies nothing.
        || (part.is_edit()
            && !part.has_write_option
            && sources.any(|file| {
                fs.read_link(&file.place.given).is_some() || fs.kind(file.place.real()) == Some(Kind::Directory)
            }))
}
