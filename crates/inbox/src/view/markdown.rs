//! A model's Markdown as lines of typed spans. HTML stays text, and a link shows its address.

use askup_text::visible_lines;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use super::highlight::Highlighter;
use super::{Line, LineKind, Span, Tone};

#[derive(Default)]
struct Renderer {
    lines: Vec<Line>,
    /// The next text starts a new line.
    is_line_ended: bool,
    /// The tone and the address of each open element.
    open_elements: Vec<(Tone, Option<String>)>,
    /// For each open list, the number of its next item if it is ordered.
    list_numbers: Vec<Option<u64>>,
    code_block: Option<(Highlighter, String)>,
}

pub(super) fn render_markdown(text: &str) -> Vec<Line> {
    let mut renderer = Renderer::default();
    for event in Parser::new(text) {
        match event {
            Event::Start(tag) => renderer.start_element(tag),
            Event::End(tag) => renderer.end_element(tag),
            Event::Text(text) if let Some((_, code)) = &mut renderer.code_block => code.push_str(&text),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                renderer.write(&text, renderer.get_tone());
            }
            Event::Code(text) => renderer.write(&text, Tone::Code),
            // Models lay out tables and plain lists with single line breaks.
            Event::SoftBreak | Event::HardBreak => renderer.is_line_ended = true,
            Event::Rule => {
                renderer.start_block();
                renderer.write("───", Tone::Label);
            }
            _ => {}
        }
    }
    renderer.lines
}

impl Renderer {
    fn get_tone(&self) -> Tone {
        self.open_elements.last().map_or(Tone::Plain, |(tone, _)| *tone)
    }

    fn start_block(&mut self) {
        if self.list_numbers.is_empty() && self.lines.last().is_some_and(|line| !line.spans.is_empty()) {
            self.lines.push(Line { kind: LineKind::Prose, spans: Vec::new() });
            self.is_line_ended = true;
        }
    }

    fn start_element(&mut self, tag: Tag) {
        let tone = match tag {
            Tag::Heading { .. } | Tag::Strong => Tone::Strong,
            Tag::Emphasis | Tag::BlockQuote(_) => Tone::Emphasis,
            _ => self.get_tone(),
        };
        let mut address = None;
        match tag {
            Tag::Paragraph | Tag::Heading { .. } | Tag::HtmlBlock => self.start_block(),
            Tag::CodeBlock(kind) => {
                self.start_block();
                let language = if let CodeBlockKind::Fenced(info) = &kind { info.trim() } else { "" };
                self.code_block = Some((Highlighter::for_language(language), String::new()));
            }
            Tag::List(first_number) => {
                self.start_block();
                self.list_numbers.push(first_number);
            }
            Tag::Item => {
                let indent = "  ".repeat(self.list_numbers.len().saturating_sub(1).min(8));
                let marker = match self.list_numbers.last_mut() {
                    Some(Some(number)) => format!("{}.", std::mem::replace(number, *number + 1)),
                    _ => "•".into(),
                };
                self.is_line_ended = true;
                self.write(&format!("{indent}{marker} "), Tone::Label);
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => address = Some(dest_url.into_string()),
            _ => {}
        }
        self.open_elements.push((tone, address));
    }

    fn end_element(&mut self, tag: TagEnd) {
        if let Some((_, Some(address))) = self.open_elements.pop() {
            self.write(&format!(" ({address})"), Tone::Label);
        }
        if let Some((mut highlighter, code)) = self.code_block.take() {
            let lines = code.lines().map(|line| Line { kind: LineKind::Text, spans: highlighter.highlight_line(line) });
            self.lines.extend(lines);
        }
        if let TagEnd::List(_) = tag {
            self.list_numbers.pop();
        }
        self.is_line_ended |= !matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image);
    }

    fn write(&mut self, text: &str, tone: Tone) {
        for part in text.split_inclusive('\n') {
            if self.is_line_ended || self.lines.is_empty() {
                self.lines.push(Line { kind: LineKind::Prose, spans: Vec::new() });
            }
            self.is_line_ended = part.ends_with('\n');
            let span = Span { text: visible_lines(part.trim_end_matches('\n')).into(), tone };
            self.lines.last_mut().into_iter().for_each(|line| line.spans.push(span.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::Body;

    #[test]
    fn markup_becomes_tones_and_html_stays_text() {
        let lines =
            render_markdown("# Plan\n1. Use **`x`**\n   - [docs](http://a.test)\n\n<b>\x1b</b>\n```\na\n```\nEnd");
        let strong = lines.iter().flat_map(|line| &line.spans).find(|span| span.tone == Tone::Strong).cloned();
        assert_eq!(strong.unwrap().text, "Plan");
        let expected = "Plan\n\n1. Use x\n  • docs (http://a.test)\n\n<b>⟨ESC⟩</b>\n\n│ a\n\nEnd";
        assert_eq!(Body { lines, cut: false }.plain(), expected);
    }
}
