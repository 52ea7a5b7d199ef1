//! The boxes that take a message, a rule, an edit or a choice. Each answers only the requests that it was opened for.

use std::sync::Arc;

use askup_protocol::{AgentId, Behavior, Destination, Pending, Response, RuleSet, Teach};
use crossterm::event::{KeyCode, KeyEvent};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::widgets::{Clear, Widget};

use super::editor::Editor;
use super::jobs::Action;
use super::modes::ModePicker;
use super::questions::{Questions, radio};
use super::sheet;
use super::start::StartForm;
use super::text::{
    BAD, DIM, GOOD, Hints, KEY, PLAIN, Pane, Paragraph, Rows, Text, WARN, halves, safe, scroll_to, spread, styled,
    wrap_all,
};
use crate::view::{self, Comment, Editable, Form, PlanChoice, SCOPES, Summary};
use crate::workspace::Review;

pub enum Kind {
    Message(Editor),
    Rule {
        behavior: Behavior,
        offered: Vec<String>,
        editor: Editor,
        scope: usize,
    },
    Edit(Editor),
    Questions(Questions),
    Plan {
        /// Nothing is preselected, so that Enter after an objection cannot approve the plan.
        choice: Option<usize>,
        message: Editor,
    },
    Mode(ModePicker),
    Start(StartForm),
    Prompt(Prompt),
    Confirm {
        verb: &'static str,
        question: String,
        action: Action,
    },
    /// Stops the agent with this id or, with none, denies the requests and stops whoever made them.
    Stop {
        agent: Option<String>,
        names: String,
    },
}

/// A text field for something other than an answer.
pub struct Prompt {
    title: String,
    pub editor: Editor,
    pub purpose: PromptPurpose,
}

pub enum PromptPurpose {
    Message {
        agent: AgentId,
        interrupt: bool,
    },
    /// A comment on a line of the content with this key.
    Comment {
        content_key: String,
        line_index: usize,
    },
    Feedback {
        review: Arc<Review>,
        comments: Vec<Comment>,
    },
}

impl Prompt {
    pub fn new(title: String, purpose: PromptPurpose) -> Self {
        Self { title, editor: Editor::default(), purpose }
    }

    pub fn with_text(self, text: String) -> Self {
        Self { editor: Editor::new(text), ..self }
    }
}

impl Kind {
    /// Returns what submitting does, if that is an [`Action`].
    pub fn build_action(&self) -> Result<Option<Action>, String> {
        Ok(Some(match self {
            Self::Start(form) => Action::StartTask(form.build_request()?),
            Self::Confirm { action, .. } => action.clone(),
            Self::Prompt(Prompt { editor, purpose, .. }) => match (purpose, editor.text().trim().to_owned()) {
                (PromptPurpose::Message { .. }, text) if text.is_empty() => return Err("Type a message.".into()),
                (&PromptPurpose::Message { agent, interrupt }, text) => Action::SendMessage { agent, text, interrupt },
                (PromptPurpose::Feedback { review, comments }, summary) => {
                    Action::SendFeedback { review: Arc::clone(review), summary, comments: comments.clone() }
                }
                (PromptPurpose::Comment { .. }, _) => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }

    /// Whether submitting it with no further choice allows, saves a rule, merges, discards, resumes or stops.
    pub fn has_consequences(&self) -> bool {
        matches!(
            self,
            Self::Rule { .. } | Self::Edit(_) | Self::Questions(_) | Self::Confirm { .. } | Self::Stop { .. }
        )
    }

    pub fn rule(behavior: Behavior, offered: Vec<String>) -> Self {
        let scope = SCOPES.iter().position(|scope| scope.0 == Destination::default()).unwrap_or(0);
        Self::Rule { behavior, editor: Editor::new(offered.join(", ")), offered, scope }
    }

    pub fn form(form: Form) -> Self {
        match form {
            Form::Questions { questions } => Self::Questions(Questions::new(questions)),
            Form::Plan => Self::Plan { choice: None, message: Editor::default() },
        }
    }
}

pub struct Dialog {
    pub kind: Kind,
    pub requests: Vec<Arc<Pending>>,
    pub error: Option<String>,
    /// Its answer is on its way. It stays open until that is taken, so that a refusal does not lose what was typed.
    pub sent: bool,
    /// It lists warnings or effects, and the last frame ended before they did.
    pub has_unread_rows: bool,
    /// Says what it is about.
    subject: Option<String>,
    warning: Option<String>,
    top: usize,
    height: usize,
}

impl Dialog {
    pub fn new(kind: Kind, requests: Vec<Arc<Pending>>) -> Self {
        let subject = requests.first().map(|first| match requests.len() {
            count if requests.iter().any(|other| other.group != first.group) => format!("{count} marked requests"),
            1 => format!("{}: {}", safe(&first.agent), Summary::of(&first.call)),
            count => format!("{count} × {}", Summary::of(&first.call)),
        });
        Self {
            kind,
            requests,
            error: None,
            sent: false,
            has_unread_rows: false,
            subject,
            warning: None,
            top: 0,
            height: 0,
        }
    }

    pub fn show_next_page(&mut self) {
        self.top += self.height.saturating_sub(1).max(1);
    }

    pub fn with_warning(self, warning: Option<String>) -> Self {
        Self { warning, ..self }
    }

    pub fn editor(&mut self) -> Option<&mut Editor> {
        match &mut self.kind {
            Kind::Message(editor)
            | Kind::Edit(editor)
            | Kind::Rule { editor, .. }
            | Kind::Plan { message: editor, .. } => Some(editor),
            Kind::Questions(questions) => questions.editor(),
            Kind::Prompt(prompt) => Some(&mut prompt.editor),
            Kind::Start(form) => form.get_editor(),
            Kind::Stop { .. } | Kind::Mode(_) | Kind::Confirm { .. } => None,
        }
    }

    /// The rules that it would save.
    pub fn rules(&self) -> Vec<String> {
        match &self.kind {
            Kind::Rule { offered, editor, .. } if editor.text() == offered.join(", ") => offered.clone(),
            Kind::Rule { editor, .. } => RuleSet::split(editor.text()),
            _ => Vec::new(),
        }
    }

    pub fn on_key(&mut self, key: KeyEvent) {
        self.error = None;
        let turn = |index: &mut usize, count: usize| {
            *index = (*index + if key.code == KeyCode::Up { count - 1 } else { 1 }) % count
        };
        match (&mut self.kind, key.code) {
            (Kind::Rule { scope, .. }, KeyCode::Up | KeyCode::Down | KeyCode::Tab) => turn(scope, SCOPES.len()),
            (Kind::Plan { choice, .. }, KeyCode::Up | KeyCode::Down | KeyCode::Tab) => {
                let count = PlanChoice::ALL.len();
                turn(choice.get_or_insert(if key.code == KeyCode::Up { 0 } else { count - 1 }), count);
            }
            (Kind::Start(form), _) => form.on_key(key),
            (Kind::Mode(picker), key) => {
                picker.on_key(key);
                self.top = 0;
            }
            (Kind::Questions(questions), _) => questions.on_key(key),
            _ => self.editor().into_iter().for_each(|editor| editor.on_key(key)),
        }
    }

    /// What Enter sends: nothing yet, if more questions follow.
    pub fn submit(&mut self) -> Result<Option<Response>, String> {
        let rules = self.rules();
        let Some(call) = self.requests.first().map(|request| &request.call) else { return Ok(None) };
        let saying = |response: Response, words: &Editor| match words.text().trim() {
            "" => response,
            words => response.with_message(words),
        };
        Ok(Some(match &mut self.kind {
            Kind::Message(words) => saying(Response::deny(), words),
            Kind::Rule { .. } if rules.is_empty() => return Err("Type a rule, such as Bash(cargo test:*).".into()),
            Kind::Rule { behavior, scope, .. } => {
                Response { teach: Some(Teach { rules: Some(rules), to: SCOPES[*scope].0 }), ..Response::new(*behavior) }
            }
            Kind::Edit(editor) if editor.text() == Editable::of(call).text => Response::allow(),
            Kind::Edit(editor) => {
                Response::allow().with_input(Editable::apply(call, editor.text()).map_err(|error| error.to_string())?)
            }
            Kind::Questions(questions) => match questions.next() {
                Some(choices) => Form::answer(call, &choices).map_err(|error| error.to_string())?,
                None => return Ok(None),
            },
            Kind::Plan { choice, message } => {
                PlanChoice::build_response(choice.map(|index| PlanChoice::ALL[index]), message.text())
                    .map_err(|error| error.to_string())?
            }
            Kind::Mode(_) | Kind::Start(_) | Kind::Prompt(_) | Kind::Confirm { .. } => return Ok(None),
            Kind::Stop { .. } => Response { stop: true, ..Response::deny() },
        }))
    }

    /// `settles` is the leader's word on the rules, and `gone` says that none of the requests waits any more.
    pub fn draw(
        &mut self,
        settles: Option<&Result<usize, String>>,
        gone: bool,
        area: Rect,
        frame: &mut Frame,
    ) -> Hints {
        let mut popup = Popup { width: Pane::inner(area).width.into(), ..Popup::default() };
        if let Some(subject) = self.subject.as_ref().filter(|_| !matches!(self.kind, Kind::Questions(_))) {
            popup.rows.push(spread(vec![styled(subject, DIM)], Vec::new(), popup.width));
        }
        self.warning.iter().for_each(|warning| popup.add(&Paragraph::new(warning, WARN)));
        self.fill(settles, &mut popup);
        let trouble =
            if gone && !self.sent { Some("This no longer waits. Esc closes it.") } else { self.error.as_deref() };
        let trouble = trouble.map(|text| wrap_all(&[Paragraph::new(safe(text), BAD.bold())], popup.width));
        let trouble = trouble.map_or_else(Vec::new, |rows| [Default::default()].into_iter().chain(rows).collect());

        let wanted = u16::try_from(popup.rows.len() + trouble.len() + 2).unwrap_or(u16::MAX);
        // It takes the place of the lists, so the request stays in sight below it.
        let area = Rect { height: wanted.max(halves(area)[0].height).min(area.height), ..area };
        let inner = Pane::inner(area);
        let height = usize::from(inner.height).saturating_sub(trouble.len());
        // These have no cursor to follow, so Enter pages through them before it submits.
        let is_paged = matches!(self.kind, Kind::Confirm { .. } | Kind::Mode(_));
        self.top = scroll_to(if is_paged { self.top } else { popup.focus }, self.top, height, popup.rows.len());
        (self.height, self.has_unread_rows) = (height, is_paged && self.top + height < popup.rows.len());
        if self.has_unread_rows
            && let Some(enter_hint) = popup.hints.first_mut()
        {
            enter_hint.1 = "read on";
        }
        Clear.render(area, frame.buffer_mut());
        let pane = Pane { title: popup.title, focused: true, remark: None };
        let rows = popup.rows.iter().skip(self.top).take(height).chain(&trouble);
        pane.scrolled(self.top > 0, self.top + height < popup.rows.len()).draw(rows, area, frame.buffer_mut());
        if let Some(column) = popup.column {
            frame.set_cursor_position((inner.x + column as u16, inner.y + (popup.focus - self.top) as u16));
        }
        popup.hints.push(("Esc", "cancel"));
        popup.hints
    }

    fn fill(&self, settles: Option<&Result<usize, String>>, popup: &mut Popup) {
        let prompt = styled("› ", KEY);
        let (title, hints) = match &self.kind {
            Kind::Questions(questions) => return questions.fill(popup),
            Kind::Mode(picker) => return picker.fill(popup),
            Kind::Start(form) => return form.fill(popup),
            Kind::Prompt(Prompt { title, editor, purpose }) => {
                popup.add_editor(editor, &prompt, true);
                let verb = if matches!(purpose, PromptPurpose::Comment { .. }) { "save" } else { "send" };
                (title.as_str(), vec![("Enter", verb), ("Ctrl-J", "new line")])
            }
            Kind::Confirm { verb, question, .. } => {
                popup.add(&Paragraph::new(question, PLAIN));
                ("Confirm", vec![("Enter", *verb)])
            }
            Kind::Message(editor) => {
                popup.add_editor(editor, &prompt, true);
                ("Deny, and tell the agent why", vec![("Enter", "deny"), ("Ctrl-J", "new line")])
            }
            Kind::Edit(editor) => {
                popup.add_editor(editor, &prompt, true);
                ("Edit the input", vec![("Enter", "allow as edited"), ("Ctrl-J", "new line")])
            }
            Kind::Rule { behavior, editor, scope, .. } => {
                popup.add_editor(editor, &prompt, true);
                popup.add(&Paragraph::after(
                    styled("  ", PLAIN),
                    match settles {
                        Some(Ok(count)) => {
                            vec![styled(format!("settles {}", view::count(*count, "waiting request")), GOOD)]
                        }
                        Some(Err(refusal)) => vec![styled(safe(refusal), WARN)],
                        None => Vec::new(),
                    },
                ));
                popup.add(&Paragraph::default());
                for (index, (_, label, place)) in SCOPES.iter().enumerate() {
                    popup.add_radio(&format!("{label:<22}"), place, index == *scope);
                }
                match behavior {
                    Behavior::Allow => ("Always allow", vec![("Enter", "save and allow"), ("↑↓", "scope")]),
                    Behavior::Deny => ("Never allow", vec![("Enter", "save and deny"), ("↑↓", "scope")]),
                }
            }
            Kind::Plan { choice, message } => {
                for (index, option) in PlanChoice::ALL.into_iter().enumerate() {
                    popup.add_radio(option.label(), "", Some(index) == *choice);
                }
                popup.add(&Paragraph::default());
                popup.add_editor(message, &styled("Message: ", DIM), true);
                ("The agent has a plan", vec![("Enter", "send"), ("↑↓", "choose")])
            }
            Kind::Stop { names, .. } => {
                popup.add(&Paragraph::new(format!("Stop {names}, and every agent below?"), PLAIN));
                ("Stop", vec![("Enter", "stop")])
            }
        };
        (popup.title, popup.hints) = (title.into(), hints);
    }
}

/// A dialog's content, as it is laid out.
#[derive(Default)]
pub struct Popup {
    pub title: String,
    pub hints: Hints,
    rows: Rows,
    width: usize,
    /// The row to keep in sight, and the text cursor's column in it.
    focus: usize,
    column: Option<usize>,
}

impl Popup {
    pub fn add(&mut self, paragraph: &Paragraph) {
        paragraph.wrap(self.width, &mut self.rows);
    }

    pub fn add_focused(&mut self, paragraph: &Paragraph, focused: bool) {
        if focused {
            self.focus = self.rows.len();
        }
        self.add(paragraph);
    }

    pub fn add_editor(&mut self, editor: &Editor, prompt: &Text, focused: bool) {
        let (row, column) = editor.wrap(prompt, self.width, &mut self.rows);
        if focused {
            (self.focus, self.column) = (row, Some(column));
        }
    }

    pub fn add_radio(&mut self, label: &str, remark: &str, chosen: bool) {
        self.add(&sheet::option(&format!("{} ", radio(chosen)), label, remark, if chosen { KEY } else { PLAIN }));
    }
}
