//! The filters of recursive programs. One that is not understood widens the walk.

use super::table::{Kind, Traits};
use crate::{Walk, limits};

#[derive(Default)]
pub struct Filters {
    walk: Walk,
    /// How often `-u` was given.
    pub unrestricted: usize,
    /// The patterns of `walk` may be narrower than the truth.
    unreliable: bool,
}

impl Filters {
    /// `value` is `None` if it is computed.
    pub fn add(&mut self, kind: Kind, value: Option<&str>) {
        let Some(value) = value else {
            self.walk.max_depth = None;
            self.unreliable |= kind != Kind::Depth;
            return;
        };
        if self.walk.include.len() + self.walk.exclude.len() + self.walk.exclude_dirs.len() > limits::FILTERS {
            self.unreliable = true;
            return;
        }
        match (kind, value.strip_prefix('!')) {
            (Kind::Depth, _) => self.walk.max_depth = value.parse().ok(),
            (Kind::Exclude, _) => self.walk.exclude.extend(name_pattern(value)),
            (Kind::ExcludeDir, _) => self.walk.exclude_dirs.extend(name_pattern(value.trim_end_matches('/'))),
            (Kind::Glob, Some(excluded)) => {
                let anywhere = excluded.strip_prefix("**/");
                let name = anywhere.unwrap_or(excluded);
                let directory = anywhere.and_then(|name| name.strip_suffix("/**")).or(name.strip_suffix('/'));
                self.walk.exclude_dirs.extend(name_pattern(directory.unwrap_or(name)));
                self.walk.exclude.extend(name_pattern(name));
            }
            (Kind::Glob, None) => {
                let name = value.rsplit('/').next().unwrap_or_default();
                match name.strip_prefix("*.{").and_then(|list| list.strip_suffix('}')) {
                    Some(list) => list.split(',').for_each(|extension| self.include(&format!("*.{extension}"))),
                    None => self.include(name),
                }
            }
            (Kind::Type, _) => match extensions(value) {
                Some(list) => list.split(' ').for_each(|extension| self.include(&format!("*.{extension}"))),
                None => self.unreliable = true,
            },
            _ => self.include(value),
        }
    }

    fn include(&mut self, pattern: &str) {
        let pattern = name_pattern(pattern);
        // A later pattern overrides an earlier one, and after `--exclude`, grep searches what neither names.
        self.unreliable |= pattern.is_none() || !self.walk.exclude.is_empty();
        self.unreliable |= self.walk.include.len() > limits::FILTERS;
        if let Some(pattern) = pattern.filter(|pattern| !self.unreliable && !self.walk.include.contains(pattern)) {
            self.walk.include.push(pattern);
        }
    }

    pub fn walk(&self, traits: Traits) -> Walk {
        let is_filtered = !self.unreliable && !traits.has(Traits::UNFILTERED);
        // A pattern or type that selects a hidden file overrides the skipping.
        let skips = traits.has(Traits::SKIPS) && is_filtered;
        Walk {
            skips_hidden: skips && self.unrestricted < 2 && !traits.has(Traits::HIDDEN),
            skips_ignored: skips && self.unrestricted < 1 && !traits.has(Traits::IGNORED),
            tracked_only: traits.has(Traits::TRACKED) && !traits.has(Traits::IGNORED),
            follows_links: traits.has(Traits::FOLLOWS),
            ..if is_filtered { self.walk.clone() } else { Walk { max_depth: self.walk.max_depth, ..Walk::default() } }
        }
    }
}

/// A pattern for one name that all programs read alike.
pub fn name_pattern(pattern: &str) -> Option<String> {
    let is_plain = (1..=255).contains(&pattern.len())
        && !pattern.contains(['/', '{', '}', '\\', '[', ']'])
        && !pattern.contains("**");
    is_plain.then(|| pattern.to_owned())
}

/// The extensions of ripgrep's commonest types.
fn extensions(name: &str) -> Option<&'static str> {
    Some(match name {
        "rust" => "rs",
        "go" => "go",
        "py" | "python" => "py pyi",
        "ts" | "typescript" => "ts tsx cts mts",
        "js" => "js jsx vue cjs mjs",
        "java" => "java jsp jspx properties",
        "md" | "markdown" => "md markdown mdown mdwn mkd mkdn mdx",
        "css" => "css scss",
        "html" => "htm html ejs",
        "yaml" => "yaml yml",
        _ => return None,
    })
}
