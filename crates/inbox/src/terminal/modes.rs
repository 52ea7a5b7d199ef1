//! The list from which an agent's mode is chosen. Moving through it changes nothing.

use askup_protocol::Op;
use crossterm::event::KeyCode;

use super::dialog::Popup;
use super::text::{DIM, PLAIN, Paragraph, WARN, styled};
use crate::view::{AgentKey, ModeChoice};

pub struct ModePicker {
    agent: AgentKey,
    agent_name: String,
    /// Empty until the leader has replied.
    choices: Vec<ModeChoice>,
    /// How far the selection is from the current mode, modulo the number of choices.
    offset: isize,
}

impl ModePicker {
    pub fn new(agent: AgentKey, agent_name: String) -> Self {
        Self { agent, agent_name, choices: Vec::new(), offset: 1 }
    }

    /// Ignores `choices` unless they are for this picker's `agent`.
    pub fn set_choices(&mut self, agent: &AgentKey, choices: Vec<ModeChoice>) {
        if *agent == self.agent {
            self.choices = choices;
        }
    }

    pub fn on_key(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.offset -= 1,
            KeyCode::Down | KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('j') => self.offset += 1,
            _ => {}
        }
    }

    fn get_selected(&self) -> Option<&ModeChoice> {
        let current_index = self.choices.iter().position(|choice| choice.is_current)?.cast_signed();
        self.choices.get((current_index + self.offset).rem_euclid(self.choices.len().cast_signed()).cast_unsigned())
    }

    /// Returns the operation that applies the selected mode, once its effect is known.
    pub fn build_op(&self) -> Option<Op> {
        let choice = self.get_selected()?;
        Some(Op::ApplyMode { agent: self.agent.to_operand(), mode: choice.mode, previewed: choice.allowed.clone() })
    }

    pub fn fill(&self, popup: &mut Popup) {
        popup.title = format!("Mode of {}", self.agent_name);
        popup.hints = vec![("Enter", "apply"), ("↑↓", "choose")];
        let Some(selected) = self.get_selected() else { return popup.add(&Paragraph::new("Loading…", DIM)) };
        for choice in &self.choices {
            let remark = match choice.effect.as_str() {
                _ if choice.is_current => "the current mode",
                "" => choice.description,
                effect => effect,
            };
            popup.add_radio(&format!("{:<17}", choice.mode), remark, choice.mode == selected.mode);
        }
        popup.add(&Paragraph::default());
        if selected.requests.is_empty() {
            popup.add(&Paragraph::new("It settles no waiting request.", DIM));
        }
        for request in &selected.requests {
            popup.add(&Paragraph::after(styled("! ", WARN), vec![styled(request, PLAIN)]));
        }
    }
}
