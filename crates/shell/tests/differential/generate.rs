//! Harmless command lines. They run only stubs, always end, and cannot name a file outside their own tree.

pub struct Generator {
    random: fastrand::Rng,
    /// Leaves out what damage could make unsafe: slashes, `..`, functions and open-ended loops.
    confined: bool,
}

/// `%c` is a simple command, `%l` a list, `%w` a word, `%f` a file, and `%q` a list in single quotes.
const COMMANDS: &[&str] = &[
    "(%l)",
    "{ %l; }",
    "{ %l; } > %f",
    "if %l; then %l; fi",
    "if %c; then %l; elif %c; then %c; else %l; fi",
    "for x in %w %w; do %l; done",
    "for y in a b\ndo\n%l\ndone >> %f",
    "for x in *.txt; do tac \"$x\"; done",
    "case %w in a|b) %l;; *) %l;; esac",
    "! %c",
    "[[ -n %w && a == %w ]] && %c",
    "[ -d a ] && %c",
    "x=%w",
    "y=%w x=a",
    "x=a; %l; tac $x",
    "cd a",
    "cd b",
    "cd link",
    "cd missing",
    "cd",
    "cd $x",
    "cd a || exit",
    "bash -c %q",
    "sh -c %q",
    "eval %q",
    "%c <<E\n%w $(%c)\nE\n:",
    "%c <<'E'\n$(%c)\nE\n:",
    "%c <<-E && %c\n\t`ok a`\n\tE\n:",
    "%c <<< %w",
    "ok \"$(cat <<'E'\nit's ) a\nE\n)\"",
    "export x=%w",
    "read x < in.txt",
    "unset x",
    "x=a %c",
    "echo a b | xargs %c",
    "find . -name in.txt -exec tac {} \\;",
    "%c # %c\n:",
    "> %f",
    "for x in a b; do cd $x && break; done",
    "((n = 1 + 2))",
];

const OPEN_COMMANDS: &[&str] = &[
    "cd ../a",
    "ok a@{1}..b@{2} {a}..{b} {{a}..b}",
    "find . -name 'in*' | xargs tac",
    "find . -type f -print0 | xargs -0 -I{} tac {}",
    "cd a/..",
    "cd link/../b",
    "cd ~/a",
    "while ok; do %l; break; done",
    "until no; do %l; break; done",
    "while read x; do tac \"$x\" </dev/null; done < in.txt",
    "f() { ok %w; cd a; }; f",
    "for ((i = 0; i < 2; i++)); do %c; done",
    "ok > a/f",
    "tac ../a ~/a \"$HOME/f\" $PWD/g",
    "ok {1..3} {a..c}",
];

const WORDS: &[&str] = &[
    "a",
    "b",
    "f",
    "in.txt",
    "'a b'",
    "\"a;b\"",
    "a\\ b",
    "$x",
    "\"$x\"",
    "${y}g",
    "\"$x$y\"",
    "${x:-a}",
    "\"${y:-$(%c)}\"",
    "$(%c)",
    "\"$(%l)\"",
    "`ok b`",
    "<(%c)",
    "{a,b}",
    "f{,g}",
    "{a,{b,f}}g",
    "*.txt",
    "[ab]",
    "'*'",
    "~",
    "$'a\\tb'",
    "$'\\x61'",
    "$((1 + 2))",
    "''",
    "a#b",
    "\\$x",
    "'$(no)'",
    "\"\\$(no)\"",
    "\"a\\\"b\"",
    "a=b",
    "{}",
    "\"'\"",
    "done",
    "a \\\n b",
];

const DAMAGE: &[&str] = &[
    "'", "\"", "\\", "\\\n", "\n", " ", "\t", ";", "&", "|", "(", ")", "{", "}", "$", "`", "#", "<", ">", "!", "=",
    "[", "]", "*", ",", "E", "2", "-", "$(", "${", "<<", " ok ", ";ok;", "\nE\n", "$'", "~", "@", ":", "\r",
];

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), confined: false }
    }

    pub fn line(&mut self) -> String {
        format!("{}\ntac f > g", self.list(2))
    }

    pub fn damaged_line(&mut self) -> String {
        self.confined = true;
        let mut line = self.list(1);
        for _ in 0..self.random.usize(1..=3) {
            let at = self.random.usize(..line.len());
            if self.random.u8(..4) == 0 && line.len() > 1 {
                line.remove(at);
            } else {
                line.insert_str(at, self.pick(DAMAGE));
            }
        }
        line
    }

    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.random.usize(..from.len())]
    }

    fn list(&mut self, depth: usize) -> String {
        let mut list = self.command(depth);
        for _ in 0..self.random.usize(..3) {
            list += self.pick(&["; ", "; ", " && ", " && ", " || ", "\n", " | ", " & "]);
            list += &self.command(depth);
        }
        list
    }

    fn command(&mut self, depth: usize) -> String {
        if depth == 0 || self.random.u8(..3) == 0 {
            return self.simple(depth);
        }
        let is_open = !self.confined && self.random.u8(..5) == 0;
        let template = self.pick(if is_open { OPEN_COMMANDS } else { COMMANDS });
        self.fill(template, depth - 1)
    }

    fn simple(&mut self, depth: usize) -> String {
        let mut text =
            self.pick(&["", "", "", "", "", "env ", "nice -n 1 ", "nohup ", "command ", "env LANG=C "]).to_owned();
        text += self.pick(&["ok", "ok", "no", "go2", "tac", "tac", "'ok'", "t\\ac", "g\"o\"2"]);
        for _ in 0..self.random.usize(..3) {
            text += " %w";
        }
        text += self.pick(&["", "", "", "", "", " > %f", " 2>&1", " >> %f a", " 2> %f", " < in.txt", " >| %f"]);
        self.fill(&text, depth.saturating_sub(1))
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let mut pieces = template.split('%');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (code, rest) = piece.split_at(1);
            text += &match code {
                "c" => self.simple(depth),
                "l" => self.list(depth),
                "q" => format!("'{}'", self.list(depth).replace('\'', r"'\''")),
                "f" => self.pick(&["f", "g", "'f g'", "f$x", "\"g$y\""]).to_owned(),
                _ => {
                    let word = self.pick(WORDS);
                    self.fill(word, depth)
                }
            };
            text += rest;
        }
        text
    }
}
