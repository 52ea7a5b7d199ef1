//! Compiles `programs/*.toml` into static tables. They hold offsets rather than pointers, so that a process pays
//! nothing for them at start-up, not even relocations. A misspelt trait or kind becomes a compile error.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use serde::Deserialize;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    does: String,
    operands: Option<String>,
    default: Option<String>,
    options: String,
    /// Items of the form `OPTION:OPTION,OPTION`: what an option stands for.
    equivalents: String,
    /// A program whose subcommands this one has too.
    like: Option<String>,
    examples: String,
}

#[derive(Deserialize)]
struct File {
    /// Lists of options that entries include as `@name`.
    #[serde(default)]
    shared: BTreeMap<String, String>,
    #[serde(flatten)]
    entries: BTreeMap<String, Entry>,
}

struct Flag {
    /// The name that its synonyms share.
    canonical: String,
    /// Rust source for the other fields.
    fields: String,
}

#[derive(Default)]
struct Tables {
    text: String,
    offsets: BTreeMap<String, usize>,
    options: Vec<String>,
    kinds: Vec<String>,
    entries: Vec<String>,
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=programs");
    let mut tables = Tables::default();
    // Each command, such as `git stash list`, and its entry's number.
    let mut commands = BTreeMap::new();
    let mut likenesses = Vec::new();
    let mut paths = fs::read_dir("programs")?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        let file: File =
            toml::from_str(&fs::read_to_string(path)?).map_err(|error| format!("{}: {error}", path.display()))?;
        for (key, entry) in &file.entries {
            let id = tables.entries.len();
            tables.add(entry, &file.shared).map_err(|error| format!("{}: [{key}]: {error}", path.display()))?;
            likenesses.extend(entry.like.clone().map(|like| (id, like)));
            let (parent, names) = key.rsplit_once(' ').unwrap_or(("", key));
            for name in names.split('|') {
                if commands.insert(format!("{parent} {name}").trim_start().to_owned(), id).is_some() {
                    return Err(format!("`{parent} {name}` has two entries").into());
                }
            }
        }
    }
    let mut names = BTreeMap::new();
    for (command, id) in &commands {
        let (parent, name) = match command.rsplit_once(' ') {
            Some((parent, name)) => (*commands.get(parent).ok_or(format!("`{command}` has no parent entry"))?, name),
            None => (usize::from(u16::MAX), command.as_str()),
        };
        let alike = likenesses.iter().filter(|(_, like)| commands.get(like) == Some(&parent)).map(|(id, _)| *id);
        let text = tables.intern(name);
        let row = |parent| format!("Name {{ parent: {parent}, text: {text}, entry: {id} }}");
        names.insert((parent, name), row(parent));
        // A program's own subcommand wins over one that it shares.
        for parent in alike {
            names.entry((parent, name)).or_insert_with(|| row(parent));
        }
    }
    let mut code = format!("static TEXT: &str = {:?};\n", tables.text);
    let names = names.into_values().collect();
    for (name, item, rows) in [
        ("NAMES", "Name", names),
        ("ENTRIES", "Entry", tables.entries),
        ("OPTIONS", "Flag", tables.options),
        ("KINDS", "Kind", tables.kinds),
    ] {
        writeln!(code, "static {name}: [{item}; {}] = [\n{}\n];", rows.len(), rows.join(",\n"))?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("table.rs"), code)?)
}

impl Tables {
    fn intern(&mut self, text: &str) -> String {
        let start = *self.offsets.entry(text.to_owned()).or_insert_with(|| {
            self.text += text;
            self.text.len() - text.len()
        });
        format!("Run({start}, {})", text.len())
    }

    fn add(&mut self, entry: &Entry, shared: &BTreeMap<String, String>) -> Result<()> {
        if entry.examples.trim().is_empty() {
            return Err("an entry needs examples".into());
        }
        let mut options = BTreeMap::new();
        parse_options(&entry.options, shared, &mut options)?;
        let option_run = format!("Run({}, {})", self.options.len(), options.len());
        for item in entry.equivalents.split_whitespace() {
            let (name, expansion) = item.split_once(':').ok_or(format!("`{item}` has no colon"))?;
            options.get_mut(name).ok_or(format!("`{name}` is not among the options"))?.canonical = expansion.into();
        }
        for (name, Flag { canonical, fields }) in options {
            let (name, canonical) = (self.intern(&name), self.intern(&canonical));
            self.options.push(format!("Flag {{ name: {name}, canonical: {canonical}, {fields} }}"));
        }
        let operands: Vec<_> = entry.operands.iter().flat_map(|operands| operands.split_whitespace()).collect();
        self.entries.push(format!(
            "Entry {{ id: {}, traits: {}, options: {option_run}, operands: {}, repeated: {:?}, default: {} }}",
            self.entries.len(),
            traits(&entry.does),
            entry.operands.as_ref().map_or("None".into(), |_| format!(
                "Some(Run({}, {}))",
                self.kinds.len(),
                operands.len()
            )),
            operands.iter().position(|operand| operand.ends_with('*')),
            entry.default.as_ref().map_or("None".into(), |name| format!("Some({})", kind(name))),
        ));
        self.kinds.extend(operands.iter().map(|operand| kind(operand.trim_end_matches('*'))));
        Ok(())
    }
}

/// Reads items of the form `NAME,SYNONYM|NAME=KIND:TRAIT,TRAIT`. A later item replaces an earlier one of the same name.
fn parse_options(list: &str, shared: &BTreeMap<String, String>, options: &mut BTreeMap<String, Flag>) -> Result<()> {
    for item in list.split_whitespace() {
        if let Some(name) = item.strip_prefix('@') {
            parse_options(shared.get(name).ok_or(format!("there is no shared list `{name}`"))?, shared, options)?;
            continue;
        }
        let (rest, trait_names) = item.split_once(':').unwrap_or((item, ""));
        let (names, value) = match rest.split_once('=') {
            None => (rest, "Takes::Nothing".to_owned()),
            Some((names, value)) => match (value.strip_prefix('?'), value.strip_prefix('+')) {
                (Some(value), _) => (names, format!("Takes::Attached({})", kind(value))),
                (_, Some(value)) => (names, format!("Takes::Two({})", kind(value))),
                _ => (names, format!("Takes::One({})", kind(value))),
            },
        };
        let fields = format!("takes: {value}, traits: {}", traits(trait_names));
        let mut insert = |name: &str, canonical: &str| {
            options.insert(name.to_owned(), Flag { canonical: canonical.to_owned(), fields: fields.clone() });
        };
        for synonyms in names.split('|') {
            if let Some(letters) = synonyms.strip_prefix("-[").and_then(|letters| letters.strip_suffix(']')) {
                letters.chars().map(|letter| format!("-{letter}")).for_each(|name| insert(&name, &name));
                continue;
            }
            let canonical = synonyms.rsplit(',').next().unwrap_or(synonyms);
            for name in synonyms.split(',') {
                // `^word` is an option that has no dash.
                let name = name.strip_prefix('^').or(name.starts_with('-').then_some(name));
                insert(name.ok_or(format!("`{synonyms}` is not an option"))?, canonical);
            }
        }
    }
    Ok(())
}

fn traits(names: &str) -> String {
    let names = names.split([' ', ',']).filter(|name| !name.is_empty());
    names.fold("Traits::NONE".into(), |code, name| {
        format!("{code}.with(Traits::{})", name.to_uppercase().replace('-', "_"))
    })
}

fn kind(name: &str) -> String {
    let words = (if name.is_empty() { "text" } else { name }).split('-');
    words.fold("Kind::".into(), |code, word| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        code + &first.to_uppercase() + rest
    })
}
