//! The pages, as Markdown is read on a forge.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use std::fs;
use std::path::{Path, PathBuf};

/// The path of a file of the repository.
pub fn locate(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(locate(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

pub struct Block {
    /// All that follows the opening fence.
    pub language: String,
    pub code: String,
}

#[derive(Default)]
pub struct Page {
    pub name: String,
    pub anchors: Vec<String>,
    pub links: Vec<String>,
    pub blocks: Vec<Block>,
    /// The code spans in the first column of its tables.
    pub keys: Vec<String>,
}

impl Page {
    /// The README, and everything in `docs`.
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(locate("docs")).unwrap();
        let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
        let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
        names.map(|name| Self::open(&name)).collect()
    }

    pub fn open(name: &str) -> Self {
        Self::parse(name, &read(name))
    }

    pub fn parse(name: &str, markdown: &str) -> Self {
        let mut page = Self { name: name.into(), ..Self::default() };
        let (mut text, mut language, mut is_first_cell) = (String::new(), String::new(), false);
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(CodeBlockKind::Indented)) => {
                    text.clear();
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (text, language) = (String::new(), info.to_string());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => {
                    let language = std::mem::take(&mut language);
                    page.blocks.push(Block { language, code: text.clone() });
                }
                Event::Start(Tag::TableRow) => is_first_cell = true,
                Event::End(TagEnd::TableCell) => is_first_cell = false,
                Event::Code(code) if is_first_cell => page.keys.push(code.to_string()),
                Event::Text(part) | Event::Code(part) => text += &part,
                _ => {}
            }
        }
        page
    }
}

fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}
