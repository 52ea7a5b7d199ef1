//! Requests that are the same, once each agent's working directory is abstracted, form a group.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use askup_protocol::{Call, Code, Fault, GroupId, Input, ToolKind};
use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Stands for the working directory. UTF-8 never holds this byte, so no input can imitate it.
const DIRECTORY_MARKER: u8 = 0xff;

/// Serializes a JSON value in one spelling, without decoding a string that already has it.
#[derive(Deserialize)]
struct Canonical<'a>(#[serde(borrow)] &'a RawValue);

impl Serialize for Canonical<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.0.get();
        if json.starts_with('"') && !json.contains(r"\u") && !json.contains(r"\/") {
            return self.0.serialize(serializer);
        }
        serde_json::from_str::<Value>(json).map_err(S::Error::custom)?.serialize(serializer)
    }
}

/// Returns the group of a call made by an agent that works in `dir`. Its input must have passed [`Call::parse`].
pub fn compute_group(call: &Call, dir: &Path) -> GroupId {
    let kind = call.kind();
    let Ok(mut fields) = serde_json::from_str::<BTreeMap<String, Canonical<'_>>>(call.input.as_str()) else {
        return GroupId::of(&call.tool, format!("{call:?}").as_bytes());
    };
    if kind == ToolKind::Shell {
        // The model's own words about the command, which differ each time and change nothing that runs.
        fields.remove("description");
    }
    // A host is the same host from every directory.
    let cwd = (kind != ToolKind::Network).then_some(&call.cwd);
    // Keys are sorted, so the spelling of the JSON does not matter.
    let mut text = Vec::with_capacity(call.input.as_str().len() + call.cwd.as_os_str().len() + 16);
    if serde_json::to_writer(&mut text, &(cwd, &call.check, fields)).is_err() {
        text = format!("{call:?}").into();
    }
    GroupId::of(&call.tool, &replace_directory(&text, dir, &[DIRECTORY_MARKER]).unwrap_or(text))
}

/// Identifies a call in its own directory, whatever the model says about it when it retries.
pub(crate) fn compute_retry_key(call: &Call) -> GroupId {
    compute_group(call, Path::new("/"))
}

/// Returns the one group among `pending` whose id starts with the hexadecimal digits of `prefix`.
pub fn find_by_prefix(prefix: &str, pending: impl Iterator<Item = GroupId>) -> Result<GroupId, Fault> {
    let prefix = prefix.trim();
    let Some(digits) = u128::from_str_radix(prefix, 16).ok().filter(|_| (6..=32).contains(&prefix.len())) else {
        return Err(Fault::new(Code::Invalid, format!("{prefix:?} is not a group; `askup pending` lists them")));
    };
    let mut matching = pending.filter(|group| group.0 >> (128 - 4 * prefix.len()) == digits);
    match matching.next() {
        None => Err(Fault::new(Code::NotFound, format!("no request of group {prefix} is pending"))),
        Some(first) if matching.all(|group| group == first) => Ok(first),
        Some(_) => {
            Err(Fault::new(Code::Invalid, format!("more than one group starts with {prefix}; give more of its id")))
        }
    }
}

/// Adapts one edit to `requests` from several directories, each given by its group and its directory.
///
/// If `input` names one of those directories, returns the input for each of the others, with its own path in that
/// place. Fails where that has no clear meaning. Directories that take `input` as it is are left out.
pub(crate) fn relocate_edit<'a>(
    input: &Input,
    requests: impl Iterator<Item = (GroupId, &'a Path)>,
) -> Result<BTreeMap<PathBuf, Input>, Fault> {
    let fields = input.fields().map_err(|error| Fault::new(Code::Invalid, error.to_string()))?;
    let (groups, dirs): (BTreeSet<GroupId>, BTreeSet<&Path>) = requests.unzip();
    if dirs.len() < 2 {
        return Ok(BTreeMap::new());
    }
    let text = Input::from(fields).as_str().as_bytes().to_vec();
    // A directory sorts after those that contain it, so in reverse a worktree is found before its checkout.
    let (mut remaining, mut named) = (text.clone(), Vec::new());
    for dir in dirs.iter().rev() {
        if let Some(replaced) = replace_directory(&remaining, dir, &[DIRECTORY_MARKER]) {
            remaining = replaced;
            named.push(*dir);
        }
    }
    let Some(source) = named.first() else { return Ok(BTreeMap::new()) };
    let relocate = |dir: &&Path| {
        // Any other character could change how a shell reads the command.
        let is_plain =
            |name: &&str| name.chars().all(|character| character.is_alphanumeric() || "/-_.".contains(character));
        let name =
            dir.to_str().filter(is_plain).filter(|name| name.len() > 1 && named.len() == 1 && groups.len() == 1)?;
        let relocated = String::from_utf8(replace_directory(&text, source, name.as_bytes())?).ok()?;
        Some((dir.to_path_buf(), relocated.parse().ok()?))
    };
    dirs.iter().filter(|dir| *dir != source).map(relocate).collect::<Option<_>>().ok_or_else(|| {
        let message = format!(
            "the edited input names {}, and the requests come from several directories; use relative paths, or answer each directory separately",
            source.display()
        );
        Fault::new(Code::Invalid, message)
    })
}

/// Replaces `dir` in JSON `text` where it is a whole path or the start of one, so neither in `/p2` nor in `/other/p`.
/// Returns `None` if it does not occur.
fn replace_directory(text: &[u8], dir: &Path, replacement: &[u8]) -> Option<Vec<u8>> {
    let quoted = serde_json::to_vec(dir).ok()?;
    let dir = quoted.get(1..quoted.len() - 1).filter(|dir| dir.len() > 1)?;
    let is_boundary = |byte: Option<&u8>| byte.is_none_or(|byte| b"\"'\\ ;:=&|()<>".contains(byte));
    let (mut result, mut copied) = (Vec::new(), 0);
    for start in memchr::memchr_iter(b'/', text) {
        let (before, after) = (&text[..start], text.get(start + dir.len()));
        if start >= copied
            && text[start..].starts_with(dir)
            && (is_boundary(before.last()) || before.ends_with(br"\n") || before.ends_with(br"\t"))
            && (is_boundary(after) || after == Some(&b'/'))
        {
            result.reserve(if copied == 0 { text.len() } else { 0 });
            result.extend_from_slice(&text[copied..start]);
            result.extend_from_slice(replacement);
            copied = start + dir.len();
        }
    }
    (copied > 0).then(|| {
        result.extend_from_slice(&text[copied..]);
        result
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(tool: &str, input: &str, dir: &str) -> GroupId {
        compute_group(&Call::new(tool, input.parse().unwrap(), dir), Path::new(dir))
    }

    #[test]
    fn group_ignores_directory_key_order_and_shell_description() {
        assert_eq!(
            group("Bash", r#"{"command":"cd /a && cat /a/x","timeout":1,"description":"look"}"#, "/a"),
            group("Bash", r#"{"timeout":1, "command":"cd /b/c && cat /b/c/x"}"#, "/b/c"),
        );
    }

    #[test]
    fn group_ignores_spelling_of_json() {
        assert_eq!(
            group("Note", r#"{"text":"é\n/a/x","path":"/a/y","list":[1,{"b":1,"a":2}]}"#, "/a"),
            group("Note", r#"{"t\u0065xt":"\u00e9\u000a/b/x","path":"\/b\/y","list":[ 1, {"a":2, "b":1} ]}"#, "/b"),
        );
    }

    #[test]
    fn group_depends_on_all_else() {
        for (first, second) in [("/a2/x", "/b2/x"), ("/etc/a", "/etc/b"), ("/a.old", "/b.old"), ("/a/x", "/a/x")] {
            let input = |path| format!(r#"{{"command":"rm {path}"}}"#);
            assert_ne!(group("Bash", &input(first), "/a"), group("Bash", &input(second), "/b"), "{first}");
        }
        assert_ne!(group("Issue", r#"{"description":"x"}"#, "/a"), group("Issue", r#"{"description":"y"}"#, "/a"));
    }

    #[test]
    fn network_group_ignores_every_directory() {
        let group = |cwd: &str, dir: &str| {
            compute_group(
                &Call::new("Network", r#"{"host":"a.test","port":443}"#.parse().unwrap(), cwd),
                Path::new(dir),
            )
        };
        assert_eq!(group("/a/src", "/a"), group("/c", "/b"));
    }

    #[test]
    fn edit_is_relocated_or_refused() {
        let relocate = |command: &str, dirs: [&'static str; 2]| {
            let inputs =
                relocate_edit(&Input::shell(command), dirs.into_iter().map(|dir| (GroupId(1), Path::new(dir))));
            inputs.ok().map(|inputs| inputs.values().map(|input| input.text("command").unwrap()).collect::<Vec<_>>())
        };
        assert_eq!(relocate("rm x /etc/a", ["/a", "/b"]), Some(vec![]));
        assert_eq!(relocate("rm /a/x", ["/a", "/b"]), Some(vec!["rm /b/x".into()]));
        assert_eq!(relocate("rm /a/tree/x", ["/a", "/a/tree"]), Some(vec!["rm /a/x".into()]));
        assert_eq!(relocate("cp /a/x /b/x", ["/a", "/b"]), None);
        assert_eq!(relocate("rm /a/x", ["/a", "/b c"]), None);
    }
}
