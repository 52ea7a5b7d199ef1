//! The form that starts a task.

use crossterm::event::{KeyCode, KeyEvent};

use super::dialog::Popup;
use super::editor::Editor;
use super::text::{DIM, KEY, PLAIN, Paragraph, styled};
use crate::workspace::{TaskOptions, TaskRequest};

const CHOICE_LABELS: [&str; 3] = ["Project", "Vendor", "Count"];

#[derive(Default)]
pub struct StartForm {
    /// `None` until they are loaded.
    options: Option<TaskOptions>,
    prompt: Editor,
    /// The selected index for each of [`CHOICE_LABELS`].
    selections: [usize; 3],
    /// An index into [`CHOICE_LABELS`], or `None` for the prompt.
    focused_choice: Option<usize>,
}

impl StartForm {
    pub fn set_options(&mut self, options: TaskOptions) {
        self.options = Some(options);
    }

    pub fn get_editor(&mut self) -> Option<&mut Editor> {
        self.focused_choice.is_none().then_some(&mut self.prompt)
    }

    fn list_values(&self, choice: usize) -> Vec<String> {
        let Some(TaskOptions { projects, kinds, max_count }) = &self.options else { return Vec::new() };
        match choice {
            0 => projects.iter().map(|(_, name)| name.clone()).collect(),
            1 => kinds.iter().map(ToString::to_string).collect(),
            _ => (1..=*max_count).map(|count| count.to_string()).collect(),
        }
    }

    pub fn on_key(&mut self, key: KeyEvent) {
        match (key.code, self.focused_choice) {
            (KeyCode::Tab, None) => self.focused_choice = Some(0),
            (KeyCode::BackTab, None) => self.focused_choice = Some(CHOICE_LABELS.len() - 1),
            (_, None) => self.prompt.on_key(key),
            (KeyCode::Tab | KeyCode::Down, Some(choice)) => {
                self.focused_choice = Some(choice + 1).filter(|next| *next < CHOICE_LABELS.len());
            }
            (KeyCode::BackTab | KeyCode::Up, Some(choice)) => self.focused_choice = choice.checked_sub(1),
            (KeyCode::Left | KeyCode::Right | KeyCode::Char(' '), Some(choice)) => {
                let count = self.list_values(choice).len().max(1);
                let step = if key.code == KeyCode::Left { count - 1 } else { 1 };
                self.selections[choice] = (self.selections[choice] + step) % count;
            }
            _ => {}
        }
    }

    pub fn build_request(&self) -> Result<TaskRequest, String> {
        let (options, [project, kind, count]) =
            (self.options.as_ref().ok_or("The projects are still loading.")?, self.selections);
        let (project, _) =
            options.projects.get(project).ok_or("askup knows no project yet. Open the inbox in a repository.")?;
        let kind = options.kinds.get(kind).ok_or("No vendor is available.")?.to_string();
        Ok(TaskRequest { project: project.clone(), kind, prompt: self.prompt.text().into(), count: count as u32 + 1 })
    }

    pub fn fill(&self, popup: &mut Popup) {
        popup.title = "Start a task, sandboxed and in a worktree".into();
        popup.hints = vec![("Enter", "start"), ("Tab", "next field"), ("←→", "change"), ("Ctrl-J", "new line")];
        let get_style = |choice| if self.focused_choice == choice { KEY } else { DIM };
        popup.add_editor(&self.prompt, &styled("Prompt   ", get_style(None)), self.focused_choice.is_none());
        popup.add(&Paragraph::default());
        for (choice, label) in CHOICE_LABELS.into_iter().enumerate() {
            let value =
                self.list_values(choice).into_iter().nth(self.selections[choice]).unwrap_or_else(|| "none".into());
            let (label, is_focused) =
                (styled(format!("{label:<9}"), get_style(Some(choice))), self.focused_choice == Some(choice));
            let value = if is_focused { styled(format!("‹ {value} ›"), KEY) } else { styled(value, PLAIN) };
            popup.add_focused(&Paragraph::after(label, vec![value]), is_focused);
        }
    }
}
