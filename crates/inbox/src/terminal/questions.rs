//! The form for `AskUserQuestion`: one question at a time.

use crossterm::event::{KeyCode, KeyEvent};

use super::dialog::Popup;
use super::editor::Editor;
use super::sheet;
use super::text::{BOLD, DIM, KEY, PLAIN, Paragraph, styled};
use crate::view::{Choice, Question};

struct Page {
    question: Question,
    picked: Vec<usize>,
    other: Editor,
    /// An option or, one past the last, the person's own words.
    cursor: usize,
}

pub struct Questions {
    pages: Vec<Page>,
    current: usize,
}

impl Page {
    fn on_other(&self) -> bool {
        self.cursor == self.question.options.len()
    }

    fn choice(&self) -> Choice {
        let other = self.other.text().trim().to_owned();
        match (self.question.multi_select, self.on_other()) {
            (true, _) if !self.picked.is_empty() || !other.is_empty() => Choice { picked: self.picked.clone(), other },
            (_, true) => Choice { picked: Vec::new(), other },
            (_, false) => Choice { picked: vec![self.cursor], other: String::new() },
        }
    }

    fn toggle(&mut self) {
        match self.picked.binary_search(&self.cursor) {
            Ok(index) => _ = self.picked.remove(index),
            Err(index) => self.picked.insert(index, self.cursor),
        }
    }
}

impl Questions {
    pub fn new(questions: Vec<Question>) -> Self {
        let page = |question| Page { question, picked: Vec::new(), other: Editor::default(), cursor: 0 };
        Self { pages: questions.into_iter().map(page).collect(), current: 0 }
    }

    pub fn editor(&mut self) -> Option<&mut Editor> {
        self.pages.get_mut(self.current).filter(|page| page.on_other()).map(|page| &mut page.other)
    }

    /// Takes this question's answer, and gives all of them if it was the last.
    pub fn next(&mut self) -> Option<Vec<Choice>> {
        self.pages.get(self.current).filter(|page| page.choice() != Choice::default())?;
        if self.current + 1 == self.pages.len() {
            return Some(self.pages.iter().map(Page::choice).collect());
        }
        self.current += 1;
        None
    }

    pub fn on_key(&mut self, key: KeyEvent) {
        let Some(page) = self.pages.get_mut(self.current) else { return };
        match key.code {
            KeyCode::BackTab => self.current = self.current.saturating_sub(1),
            KeyCode::Up => page.cursor = page.cursor.saturating_sub(1),
            KeyCode::Down | KeyCode::Tab => page.cursor = page.question.options.len().min(page.cursor + 1),
            _ if page.on_other() => page.other.on_key(key),
            KeyCode::Char('k') => page.cursor = page.cursor.saturating_sub(1),
            KeyCode::Char('j') => page.cursor += 1,
            KeyCode::Char(' ') => page.toggle(),
            _ => {}
        }
    }

    pub fn fill(&self, popup: &mut Popup) {
        let Some(page) = self.pages.get(self.current) else { return };
        let Question { question, header, options, multi_select } = &page.question;
        popup.title = format!("Question {} of {}", self.current + 1, self.pages.len());
        if !header.is_empty() {
            popup.title += &format!(" · {header}");
        }
        popup.add(&Paragraph::new(question, BOLD));
        popup.add(&Paragraph::default());
        for (index, option) in options.iter().enumerate() {
            let here = index == page.cursor;
            let mark = match (multi_select, page.picked.contains(&index)) {
                (true, true) => "[x]",
                (true, false) => "[ ]",
                (false, _) => radio(here),
            };
            let gutter = format!("{} {mark} ", if here { "›" } else { " " });
            popup.add_focused(
                &sheet::option(&gutter, &option.label, &option.description, if here { KEY } else { PLAIN }),
                here,
            );
            for line in option.preview.iter().filter(|_| here).flat_map(|preview| preview.lines()) {
                popup.add(&Paragraph::after(styled("    │ ", DIM), vec![styled(line, PLAIN)]));
            }
        }
        let (prompt, style) = if page.on_other() { ("› Other: ", KEY) } else { ("  Other: ", PLAIN) };
        popup.add_editor(&page.other, &styled(prompt, style), page.on_other());
        popup.hints =
            vec![("Enter", if self.current + 1 == self.pages.len() { "send" } else { "next" }), ("↑↓", "choose")];
        popup.hints.extend(multi_select.then_some(("Space", "tick")));
        popup.hints.extend((self.current > 0).then_some(("Shift+Tab", "back")));
    }
}

pub fn radio(chosen: bool) -> &'static str {
    if chosen { "●" } else { "○" }
}
