//! Recognizes Python one-liners that only transform their input, such as `json.load(sys.stdin)["name"]`.
//!
//! Python reaches the system through an import, an attribute or a builtin. The first two are checked against lists of
//! safe names, and the third against the builtins that evaluate code, reflect on objects or open files.

use super::{Reading, strip_version};
use crate::arg::Arg;
use crate::syntax::name_length;
use crate::{Access, Origin, limits};

const MODULES: &str = "collections json math re sys";
/// None of these is a module on any object that a filter can reach.
const ATTRIBUTES: &str = "Counter JSONDecodeError add append count defaultdict dump dumps endswith exit extend find findall \
    get group index items join keys load loads lower lstrip match most_common pop read readlines replace rstrip search \
    setdefault sort split splitlines startswith stderr stdin stdout strip sub update upper values write";
/// `case` is here because a class pattern reads attributes without a dot.
const FORBIDDEN_NAMES: &str = "breakpoint case class compile copyright credits delattr eval exec getattr globals help input \
    license locals memoryview setattr super vars";

impl Reading<'_> {
    /// Marks `python -c CODE` or `python <<HEREDOC` as a filter if its code is one, and adds the files that it reads.
    pub fn detect_python_filter(&mut self, program: &str, args: &[Arg<'_>], heredoc: Option<&str>) {
        let code = match args {
            _ if strip_version(program).unwrap_or(program) != "python" => None,
            [_, option, code] if option.is("-c") => code.as_literal(),
            [_, script] if script.is("-") => heredoc,
            [_] => heredoc,
            _ => None,
        };
        let Some(paths) = code.and_then(parse_filter) else { return };
        self.is_data_filter = true;
        // A filter treats its files as data, exactly as if they were redirected to it.
        for path in paths {
            self.file(Arg::literal(path.to_owned()), Access::Read, Origin::Redirect, None);
        }
    }
}

/// Returns the files that `code` reads, or `None` if it could do more than read them and print.
fn parse_filter(code: &str) -> Option<Vec<&str>> {
    let mut scanner = FilterScanner { rest: code, files: Vec::new() };
    let has_only_newlines = !code.contains(|character: char| character.is_control() && character != '\n');
    (has_only_newlines && scanner.scan_code(0).is_some()).then_some(scanner.files)
}

fn contains_name(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

struct FilterScanner<'a> {
    rest: &'a str,
    files: Vec<&'a str>,
}

impl<'a> FilterScanner<'a> {
    /// Scans to the end of the code or, at a `string_depth` above 0, to the end of an f-string's replacement field.
    fn scan_code(&mut self, string_depth: usize) -> Option<()> {
        let (mut bracket_depth, mut is_attribute, mut importable_names) = (0_usize, false, None);
        while let Some(character) = self.rest.chars().next() {
            if character.is_ascii_alphabetic() || character == '_' {
                let name = self.take(name_length(self.rest));
                match name {
                    _ if is_attribute => contains_name(ATTRIBUTES, name).then_some(())?,
                    "import" if importable_names.is_some() => importable_names = Some(ATTRIBUTES),
                    "import" | "from" => importable_names = Some(MODULES),
                    _ if let Some(names) = importable_names => contains_name(names, name).then_some(())?,
                    "open" => self.scan_open_arguments()?,
                    "f" | "r" if self.rest.starts_with(['"', '\'']) => self.scan_string(name == "f", string_depth)?,
                    // A name before a quote is a string prefix, which may make the string code.
                    _ if self.rest.starts_with(['"', '\'']) => return None,
                    _ => (!name.contains("__") && !contains_name(FORBIDDEN_NAMES, name)).then_some(())?,
                }
                is_attribute = false;
                continue;
            }
            match character {
                ' ' => {}
                '\n' | ';' => importable_names = None,
                ',' => {}
                _ if importable_names.is_some() => return None,
                '"' | '\'' => {
                    self.scan_string(false, string_depth)?;
                    continue;
                }
                // A comment can declare an encoding, under which the text is other code.
                '#' if string_depth == 0 => {
                    let comment = self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
                    (!comment.contains("coding")).then_some(())?;
                    continue;
                }
                '}' | ':' if string_depth > 0 && bracket_depth == 0 => return self.scan_format_specification(),
                '(' | '[' | '{' => bracket_depth += 1,
                ')' | ']' | '}' => bracket_depth = bracket_depth.checked_sub(1)?,
                '0'..='9' => is_attribute = false,
                '.' => is_attribute = true,
                '+' | '-' | '*' | '/' | '%' | '=' | '<' | '>' | '!' | ':' | '&' | '|' => {}
                _ => return None,
            }
            self.take(1);
        }
        (string_depth == 0).then_some(())
    }

    fn scan_string(&mut self, is_formatted: bool, string_depth: usize) -> Option<()> {
        let quote = self.take(1);
        if string_depth >= limits::NESTING || self.rest.starts_with(&quote.repeat(2)) {
            return None;
        }
        loop {
            match self.take(self.rest.chars().next()?.len_utf8()) {
                character if character == quote => return Some(()),
                "\n" => return None,
                "\\" if self.rest.starts_with(['\\', '"', '\'']) => _ = self.take(1),
                // `\N{NAME}` is one character.
                "\\" if self.rest.starts_with('N') => return None,
                "{" if is_formatted && self.rest.starts_with('{') => _ = self.take(1),
                "{" if is_formatted => self.scan_code(string_depth + 1)?,
                _ => {}
            }
        }
    }

    /// Quotes are literal in a format specification, so it may have none.
    fn scan_format_specification(&mut self) -> Option<()> {
        let specification = self.take(self.rest.find('}')? + 1);
        (!specification.contains(['"', '\'', '{', '\\', '\n'])).then_some(())
    }

    /// Accepts only `('PATH')` and `('PATH', 'r')`.
    fn scan_open_arguments(&mut self) -> Option<()> {
        let arguments = self.rest.strip_prefix('(')?;
        let quote = arguments.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
        let (path, rest) = arguments[1..].split_once(quote)?;
        let (mode, rest) = rest.split_once(')')?;
        let is_read = matches!(mode, "" | ",'r'" | ", 'r'" | ",\"r\"" | ", \"r\"");
        self.rest = rest;
        self.files.push(path);
        (is_read && !path.contains(['\\', '\n'])).then_some(())
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_are_accepted_with_their_files() {
        for (code, expected) in [
            ("import sys, json; print(json.load(sys.stdin)['a'].get('b', ''))", &[][..]),
            ("from collections import Counter\nprint(Counter('ab').most_common(1.5))", &[]),
            ("import json\n# it's a\nwith open('a.json', 'r') as f: d = json.load(f)", &["a.json"]),
            ("for k in {'a': 1}: print(f\"{k['os.a']!r:>4} {{eval}} é\\n\", r'\\d')", &[]),
            ("print(f'{open(\"a\").read()}')", &["a"]),
        ] {
            assert_eq!(parse_filter(code).as_deref(), Some(expected), "{code}");
        }
    }

    #[test]
    fn code_that_can_reach_the_system_is_rejected() {
        for code in [
            "import json, os",
            "import update",
            "from update import json",
            "import json,\\\n os",
            "from sys import modules",
            "from sys import *",
            "from json import (load,\n codecs)",
            "import json; json.codecs",
            "import json; (json. # a\n codecs)",
            "__import__('os')",
            "e = eval",
            "ｅval('1')",
            "[0or eval('1')]",
            "open('a', 'w')",
            "open('a' 'b')",
            "open(name)",
            "o = open",
            "open('\\x2eenv')",
            "f'{eval(\"1\")}'",
            "F'{eval(\"1\")}'",
            "rf'{eval(\"1\")}'",
            "f'\\{eval(\"1\")}'",
            "f\"{'}' + \"\" + eval('1')}\"",
            "f\"{1:'}\" + eval('1') + f\"{1:'}\"",
            "f'{1:{eval(\"1\")}}'",
            "''' ' ''' + eval('1') + ''' ' '''",
            "'{0.codecs}'.format(json)",
            "match json:\n case object(codecs=c): pass",
            "# a\reval('1')",
        ] {
            assert_eq!(parse_filter(code), None, "{code}");
        }
    }
}
