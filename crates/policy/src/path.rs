//! Absolute paths as text. Judging compares many of them, and `Path` parses its components anew each time.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// The form in which deny and ask rules compare paths: lower case, with accents composed.
pub(crate) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        text.into()
    } else {
        text.to_lowercase().nfc().collect()
    }
}

/// `path` if it is absolute, else `path` below `dir`.
pub(crate) fn join(dir: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { [dir.trim_end_matches('/'), "/", path].concat() }
}

/// `path` with a leading `~` or `$HOME` replaced, and made absolute from `dir`.
pub(crate) fn absolute(path: &str, dir: &str, home: Option<&str>) -> String {
    match (below_home(path), home) {
        (Some(rest), Some(home)) => join(home, rest),
        _ => join(dir, path),
    }
}

/// What follows a leading `~` or `$HOME`.
pub(crate) fn below_home(path: &str) -> Option<&str> {
    let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
}

/// The absolute `path` without `.`, `..` and spare slashes.
pub(crate) fn normalize(path: &str) -> String {
    let mut normal = String::with_capacity(path.len());
    for name in names(path) {
        if name == ".." {
            pop(&mut normal);
        } else {
            normal.push('/');
            normal.push_str(name);
        }
    }
    if normal.is_empty() { "/".into() } else { normal }
}

/// Drops the last name. The root becomes the empty text.
pub(crate) fn pop(path: &mut String) {
    path.truncate(path.rfind('/').unwrap_or(0));
}

pub(crate) fn names(path: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The parent of a normal path. The root is its own.
pub(crate) fn parent(path: &str) -> &str {
    match path.rfind('/') {
        None | Some(0) => "/",
        Some(end) => &path[..end],
    }
}

/// Yields a normal path and each of its ancestors, ending with the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> + Clone {
    std::iter::successors(Some(path), |path| (*path != "/").then(|| parent(path)))
}

/// The rest of `path` if it is `dir` or lies below it. Both are normal.
pub(crate) fn below<'a>(path: &'a str, dir: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(dir.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

pub(crate) fn is_within(path: &str, dir: &str) -> bool {
    below(path, dir).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_and_spare_slashes_go() {
        assert_eq!(normalize("/a//b/./../c/"), "/a/c");
        assert_eq!(normalize("/../.."), "/");
    }

    #[test]
    fn a_sibling_with_a_longer_name_is_not_below() {
        assert_eq!(below("/a/src/x", "/a/src"), Some("x"));
        assert_eq!(below("/a/src2/x", "/a/src"), None);
        assert_eq!(below("/a", "/"), Some("a"));
    }
}
