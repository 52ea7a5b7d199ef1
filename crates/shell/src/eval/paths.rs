//! Arguments and redirections → absolute paths.

use super::expand::Position;
use super::state::{Directories, State, join};
use super::{Evaluator, Source};
use crate::arg::{Arg, Shape, push_escaped};
use crate::programs::{File, Listing};
use crate::syntax::Redirect;
use crate::{Access, Effects, Origin, Part, PathUse, Target, Walk, limits};

/// Where a command's standard input comes from.
#[derive(Default)]
pub enum Input {
    #[default]
    Other,
    /// A pipe, and the names that come through it if that is all it carries.
    Pipe(Option<Listing>),
    /// A pipe, and the text that `echo` or the like probably writes to it.
    PipedText(String),
    /// A here-document or here-string, and its text if that is known.
    Text(Option<String>),
}

impl Input {
    pub fn listing(&self) -> Option<&Listing> {
        if let Self::Pipe(listing) = self { listing.as_ref() } else { None }
    }
}

impl Evaluator<'_> {
    /// Adds the files of `redirects` to `part`, and returns the standard input if they set it.
    pub(super) fn redirect(
        &mut self,
        redirects: &[Redirect<'_>],
        source: &Source<'_>,
        state: &State,
        part: &mut Part,
    ) -> Option<Input> {
        let mut input = None;
        for redirect in redirects {
            let (word, accesses) = match redirect {
                Redirect::Read(word) => (Some(word), &[Access::Read][..]),
                Redirect::Write(word) => (Some(word), &[Access::Write][..]),
                Redirect::ReadWrite(word) => (Some(word), &[Access::Read, Access::Write][..]),
                Redirect::Heredoc(index) => (source.heredocs.get(*index), &[][..]),
                Redirect::Herestring(word) => (Some(word), &[][..]),
                Redirect::Descriptor { is_input } => {
                    input = if *is_input { Some(Input::Other) } else { input };
                    continue;
                }
            };
            let Some(word) = word else { continue };
            if accesses.is_empty() {
                input = Some(Input::Text(self.value(word, source, state).as_literal().map(str::to_owned)));
                continue;
            }
            if accesses.contains(&Access::Read) {
                input = Some(Input::Other);
            }
            let mut args = Vec::new();
            self.expand(word, Position::Argument, source, state, &mut args);
            for arg in args {
                if ["/dev/tcp/", "/dev/udp/"].iter().any(|device| arg.text.starts_with(device)) {
                    part.effects |= Effects::NETWORK;
                }
                // `sh` takes a pattern here for a plain name, and so does bash where nothing matches.
                let as_name =
                    matches!(arg.shape, Shape::Glob { one: false, .. }).then(|| Arg::literal(arg.text.clone()));
                for arg in as_name.iter().chain([&arg]) {
                    for access in accesses {
                        self.add_file(File::new(arg.clone(), *access, Origin::Redirect), &state.directories, part);
                    }
                }
            }
        }
        input
    }

    /// The shell lists directories to expand patterns, even for a program that opens nothing.
    pub(super) fn list_globs(&mut self, args: &[Arg<'_>], directories: &Directories, part: &mut Part) {
        for arg in args.iter().filter(|arg| matches!(arg.shape, Shape::Glob { one: false, .. })) {
            self.add_file(File::new(arg.clone(), Access::List, Origin::Operand), directories, part);
        }
    }

    pub(super) fn add_file(&mut self, file: File<'_>, directories: &Directories, part: &mut Part) {
        let File { arg, access, origin, walk, among_options, from_top } = file;
        let writes = matches!(access, Access::Write | Access::Remove);
        let (path, is_pattern) = match &arg.shape {
            Shape::Pipe => return,
            Shape::Literal if is_stream(&arg.text, access) || (arg.text.is_empty() && access != Access::Write) => {
                return;
            }
            Shape::Literal if access == Access::Mention && !may_be_path(&arg.text) => return,
            Shape::Literal => (&*arg.text, false),
            // A name that is built from a match need not exist yet, so the pattern would not find it.
            Shape::Glob { pattern, one } if !(*one && writes) => (pattern.as_str(), true),
            Shape::Found(found) => {
                // A program that descends by itself is not held to what `find` matched.
                let follows_links = found.walk.follows_links && access != Access::Remove;
                let walk = match walk {
                    Some(walk) => Walk {
                        follows_links: follows_links || walk.follows_links,
                        splits_names: found.walk.splits_names,
                        ..Walk::default()
                    },
                    None => Walk { follows_links, ..found.walk.clone() },
                };
                for root in &found.roots {
                    if !self.spend(8) {
                        return;
                    }
                    self.add_file(
                        File { walk: Some(walk.clone()), ..File::new(root.clone(), access, origin) },
                        directories,
                        part,
                    );
                }
                return;
            }
            _ => ("", false),
        };
        let mut push = |target| part.paths.push(PathUse { access, target, origin, walk: walk.clone().map(Box::new) });
        let is_known = matches!(arg.shape, Shape::Literal) || is_pattern;
        let top = from_top.then(|| Directories::one(self.context.cwd).or(directories));
        let bases = top.as_ref().unwrap_or(directories).all();
        if !is_known || (bases.is_empty() && !path.starts_with('/')) {
            if access != Access::Mention {
                push(Target::Unknown(if arg.raw.is_empty() { arg.text.to_string() } else { arg.raw.to_owned() }));
            }
            return;
        }
        let is_absolute = path.starts_with('/');
        for base in
            bases.iter().map(|base| Some(base.as_str())).filter(|_| !is_absolute).chain(is_absolute.then_some(None))
        {
            let walk_size = walk
                .as_ref()
                .map_or(0, |walk| 32 * (walk.include.len() + walk.exclude.len() + walk.exclude_dirs.len()));
            if !self.spend(base.map_or(0, str::len) + path.len() + walk_size + 32) {
                return;
            }
            push(match (base, is_pattern) {
                (None, false) => Target::Path(path.to_owned()),
                (Some(base), false) => Target::Path(join(base, path)),
                (None, true) => Target::Glob { pattern: path.to_owned(), may_be_option: false },
                (Some(base), true) => {
                    let mut escaped = String::new();
                    push_escaped(&mut escaped, base);
                    Target::Glob {
                        pattern: join(&escaped, path),
                        may_be_option: among_options && path.starts_with(['*', '?', '[']),
                    }
                }
            });
        }
    }
}

fn is_stream(path: &str, access: Access) -> bool {
    match access {
        Access::Remove => false,
        Access::Write => matches!(path, "/dev/null" | "/dev/stdout" | "/dev/stderr" | "/dev/fd/1" | "/dev/fd/2"),
        _ => matches!(path, "/dev/null" | "/dev/stdin" | "/dev/fd/0" | "/dev/zero" | "/dev/random" | "/dev/urandom"),
    }
}

fn may_be_path(text: &str) -> bool {
    text.len() <= limits::VALUE && !text.contains('\n') && !text.contains("://")
}
