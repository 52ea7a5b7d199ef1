//! Reads the project's own Markdown pages.
#![allow(dead_code, reason = "each test program uses a different part")]

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    /// Each fenced block's language and text.
    pub blocks: Vec<(String, String)>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

impl Page {
    /// `path` is absolute, or relative to the repository.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let mut page = Self { path: Path::new(env!("CARGO_MANIFEST_DIR")).join(path), ..Self::default() };
        let (source, mut text, mut language) = (fs::read_to_string(&page.path).unwrap(), String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    (text, language) = (String::new(), name.into_string())
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::CodeBlock) => page.blocks.push((std::mem::take(&mut language), text.clone())),
                Event::End(TagEnd::Heading(_)) => {
                    let anchor = text.to_lowercase().replace(' ', "-");
                    page.anchors.push(anchor.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect());
                }
                _ => {}
            }
        }
        page
    }

    pub fn read_all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let entries =
            [root.to_owned(), root.join("docs")].into_iter().flat_map(|directory| fs::read_dir(directory).unwrap());
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).map(Self::read).collect()
    }

    pub fn list_blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |(name, _)| name == language).map(|(_, text)| text.as_str())
    }
}
