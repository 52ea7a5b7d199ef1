//! One frame: the header, the panes, whatever lies over them, and the footer.

use askup_protocol::{Behavior, Op};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier};
use ratatui::text::Line;

use super::app::{App, Drawn, Focus};
use super::dialog::Kind;
use super::guard::{REACTION, REPEAT};
use super::reader::Subject;
use super::text::{
    BAD, BOLD, DIM, Hints, KEY, PLAIN, Paragraph, Rows, SELECTED, WARN, draw_rows, halves, spread, styled, wrap_all,
};
use crate::view;

const MIN_WIDTH: u16 = 40;
const MIN_HEIGHT: u16 = 12;
/// From this width, an agent's output has a pane beside the detail.
const WIDE: u16 = 120;
const BANNER_ROWS: usize = 3;

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let cramped = area.width < MIN_WIDTH || area.height < MIN_HEIGHT;
        if self.drawn.cramped && !cramped {
            self.guard.hold(self.now + REACTION);
        }
        self.drawn = Drawn { cramped, ..Drawn::default() };
        if cramped {
            let text = format!("askup needs {MIN_WIDTH}×{MIN_HEIGHT}. {} waiting.", self.inbox.waiting());
            return draw_rows(&wrap_all(&[Paragraph::new(text, WARN)], area.width.into()), area, frame.buffer_mut());
        }
        let banners = self.banners(area.width.into());
        let heights = [
            Constraint::Length(1),
            Constraint::Length(banners.len() as u16),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [header, banner, body, footer] = Layout::vertical(heights).areas(area);
        draw_rows(&banners, banner, frame.buffer_mut());

        let mut hints = self.draw_body(body, frame);
        if !self.drawn.output {
            self.transcript.set_agent(None);
        }
        if let Some(dialog) = &mut self.dialog {
            frame.buffer_mut().set_style(body, DIM.remove_modifier(Modifier::BOLD | Modifier::REVERSED));
            let allows = matches!(dialog.kind, Kind::Rule { behavior: Behavior::Allow, .. });
            let settles = self.preview.of(&if allows { dialog.rules() } else { Vec::new() }, self.now);
            let waits = dialog.requests.iter().any(|request| self.inbox.request(request.ticket).is_some());
            hints = dialog.draw(settles, !waits && !dialog.requests.is_empty(), body, frame);
        }
        draw_rows(&[self.header(area.width.into())], header, frame.buffer_mut());
        self.draw_footer(&hints, footer, frame);
    }

    fn draw_body(&mut self, area: Rect, frame: &mut Frame) -> Hints {
        let buffer = frame.buffer_mut();
        if let Some(reader) = &mut self.reader {
            reader.draw(area, buffer);
            let mut hints = match reader.subject {
                Subject::Requests(_) if reader.read => {
                    vec![("a", "allow"), ("d", "deny"), ("A", "always"), ("e", "edit")]
                }
                Subject::Requests(_) => vec![("Space", "read on"), ("G", "end, to allow"), ("d", "deny")],
                Subject::Denial(_) if reader.read => vec![("r", "allow once and retry")],
                Subject::Denial(_) => vec![("Space", "read on"), ("G", "end, to retry")],
                Subject::Nothing => Vec::new(),
            };
            hints.extend([("↑↓", "scroll"), ("Esc", "back")]);
            return hints;
        }
        match self.focus {
            Focus::Requests | Focus::Agents => self.draw_inbox(area, frame),
            Focus::Overview => self.draw_overview(area, buffer),
            Focus::Review => self.draw_review(area, buffer),
            Focus::Transcript => {
                self.draw_agent(area, buffer);
                let scroll = if self.transcript.is_following() { ("↑↓", "scroll") } else { ("G", "follow") };
                self.list_agent_hints().into_iter().chain([scroll, ("Esc", "back")]).collect()
            }
            Focus::Denials => {
                self.unread_denials = 0;
                if self.denials.stale && !self.denials.loading {
                    (self.denials.stale, self.denials.loading) = (false, true);
                    self.ops.push(Op::Denials);
                }
                let when_empty = "No hook, classifier or mode has denied anything lately.";
                self.denials.draw("Recent denials", when_empty, self.wall, area, buffer);
                vec![("r", "retry"), ("↑↓", "move"), ("Esc", "inbox"), ("?", "help")]
            }
            Focus::History => {
                self.jobs.extend(self.history.take_search_job());
                let (title, when_empty) = match self.history.query.text() {
                    "" => ("History".into(), "No request has ended yet."),
                    query => (format!("History · /{}", view::clip(query, 30)), "Nothing matches."),
                };
                self.history.draw(&title, when_empty, self.wall, area, buffer);
                vec![("Enter", "read"), ("/", "search"), ("↑↓", "move"), ("Esc", "inbox"), ("?", "help")]
            }
        }
    }

    fn draw_inbox(&mut self, area: Rect, frame: &mut Frame) -> Hints {
        let buffer = frame.buffer_mut();
        let by_another = self.taken.take().unwrap_or(true);
        if self.list.repair(&self.inbox) {
            self.guard.hold(self.now + if by_another { REACTION } else { REPEAT });
        }
        let agents = self.inbox.agents();
        if self.agent.as_ref().is_none_or(|agent| agents.position(agent).is_none()) {
            self.agent = agents.rows().first().map(|row| row.key.clone());
            if self.focus == Focus::Agents {
                self.guard.hold(self.now + REACTION);
            }
        }
        if self.dialog.is_none() {
            self.guard.drew(self.now, self.inbox.revision());
        }

        let [upper, lower] = halves(area);
        let tree = if area.width < 70 && self.focus != Focus::Agents { 0 } else { (area.width / 4).clamp(26, 40) };
        let [tree, list] = Layout::horizontal([Constraint::Length(tree), Constraint::Fill(1)]).areas(upper);
        self.draw_agents(tree, buffer);
        self.draw_requests(list, buffer);
        if self.focus == Focus::Agents || self.inbox.listed() == 0 {
            self.draw_agent(lower, buffer);
        } else if area.width >= WIDE
            && self.list.selected(&self.inbox).is_some_and(|row| row.first().agent_id.is_some())
        {
            let [detail, output] = Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).areas(lower);
            self.draw_detail(detail, buffer);
            self.draw_agent(output, buffer);
        } else {
            self.draw_detail(lower, buffer);
        }

        match self.focus {
            Focus::Agents => {
                let hints = [("t", "transcript"), ("Enter", "its requests")].into_iter().chain(self.list_agent_hints());
                hints.chain([("Tab", "requests"), ("?", "help")]).collect()
            }
            _ if self.inbox.waiting() == 0 => vec![("+", "new task"), ("Tab", "agents"), ("q", "leave"), ("?", "help")],
            _ if self.inbox.listed() == 0 => vec![("Esc", "clear the filter"), ("?", "help")],
            _ if self.list.has_marks() => {
                vec![
                    ("a", "review and allow"),
                    ("d", "deny marked"),
                    ("Space", "mark"),
                    ("Esc", "unmark"),
                    ("?", "help"),
                ]
            }
            _ => {
                let allow = match &self.detail {
                    Some((_, detail)) if detail.form.is_some() => "answer",
                    _ if self.drawn.whole.is_none() => "review",
                    _ => "allow",
                };
                let mut hints = vec![("a", allow), ("d", "deny")];
                if let Some((_, detail)) = &self.detail {
                    hints.extend(detail.accepts_rule.then_some(("A", "always")));
                    hints.extend(detail.is_editable.then_some(("e", "edit")));
                    hints.extend(detail.is_merge.then_some(("v", "diff")));
                }
                hints.extend([("Space", "mark"), ("Enter", "read"), ("/", "filter"), ("D", "deny with message")]);
                hints.extend([("Tab", "agents"), ("?", "help")]);
                hints
            }
        }
    }

    fn header(&self, width: usize) -> Line<'static> {
        let (waiting, agents) = (self.inbox.waiting(), self.inbox.agents());
        let mut left = vec![styled(" askup ", SELECTED.bold()), styled(" ", PLAIN)];
        left.push(if waiting == 0 {
            styled("nothing waiting", DIM)
        } else {
            styled(format!("{waiting} waiting"), WARN.bold())
        });
        left.extend((waiting > 0).then(|| styled(format!(" from {}", view::count(agents.blocked(), "agent")), PLAIN)));
        left.extend(
            Some(agents.running()).filter(|count| *count > 0).map(|count| styled(format!(" · {count} running"), DIM)),
        );
        let unread = if self.unread_denials > 0 { format!(" ({})", self.unread_denials) } else { String::new() };
        let tabs = [
            ("1", "Inbox".into(), matches!(self.focus, Focus::Requests | Focus::Agents)),
            ("2", format!("Denials{unread}"), self.focus == Focus::Denials),
            ("3", "History".into(), self.focus == Focus::History),
            ("4", "Overview".into(), matches!(self.focus, Focus::Overview | Focus::Transcript | Focus::Review)),
        ];
        let tab = |(key, name, open): (&str, String, bool)| {
            [
                styled(format!(" {key} "), DIM),
                styled(name, if open { BOLD.underlined() } else { PLAIN }),
                styled(" ", PLAIN),
            ]
        };
        let tabs: Vec<_> = tabs.into_iter().filter(|_| width >= 80).flat_map(tab).collect();
        // The count of running agents gives way whole, so that no header ends in a cut word.
        if left.len() > 3 && left.iter().chain(&tabs).map(|span| span.width()).sum::<usize>() > width {
            left.pop();
        }
        spread(left, tabs, width)
    }

    fn banners(&self, width: usize) -> Rows {
        let banner = |text: &str, style| Paragraph::after(styled(" ! ", style), vec![styled(text, style)]);
        let lost = self.was_connected && !self.inbox.is_connected();
        let lost =
            lost.then(|| banner("Lost the leader; reconnecting. Until then, nothing can be answered.", BAD.bold()));
        let problems =
            self.inbox.problems().iter().take(BANNER_ROWS + 1).map(|problem| banner(&view::clip(problem, 1000), WARN));
        let mut rows = wrap_all(&lost.into_iter().chain(problems).collect::<Vec<_>>(), width);
        if rows.len() > BANNER_ROWS {
            rows.truncate(BANNER_ROWS - 1);
            rows.push(styled("   … ? shows all problems", WARN).into());
        }
        rows
    }

    fn draw_footer(&mut self, hints: &Hints, area: Rect, frame: &mut Frame) {
        let width = usize::from(area.width);
        if self.filtering {
            let mut rows = Vec::new();
            let (row, column) = self.get_filter_editor().wrap(&styled(" / ", KEY), width, &mut rows);
            frame.set_cursor_position((area.x + column as u16, area.y));
            return draw_rows(rows.get(row), area, frame.buffer_mut());
        }
        // The keys are faint while they would be ignored.
        let fresh =
            self.list.selected(&self.inbox).is_some_and(|row| !self.inbox.had(row.first().ticket, self.guard.seen()));
        let ready = self.inbox.is_connected()
            && self.deferred.is_none()
            && !self.guard.is_held()
            && (self.dialog.is_some() || self.reader.is_some() || !fresh);
        let hint = |(key, action): &(&str, &str)| {
            vec![
                styled(format!(" {key} "), if ready { KEY } else { DIM }),
                styled(format!("{action} "), if ready { PLAIN } else { DIM }),
            ]
        };
        // The last hint is the way out or to all the others, so it is always there.
        let Some((last, others)) = hints.split_last() else { return };
        let mut room = width.saturating_sub(Line::from(hint(last)).width());
        let fitting = others.iter().map(hint).map_while(|spans| {
            room = room.checked_sub(spans.iter().map(|span| span.width()).sum())?;
            Some(spans)
        });
        draw_rows(&[spread(fitting.flatten().collect(), hint(last), width)], area, frame.buffer_mut());

        // A notice lies on the edge above, so that it hides neither the keys nor the request.
        if let Some((notice, _)) = &self.notice {
            let text = askup_text::truncate(&notice.content, width - 4);
            let style = notice.style.bold().not_dim();
            frame.buffer_mut().set_string(
                area.x + 1,
                area.y - 1,
                format!(" {text} "),
                PLAIN.fg(Color::Reset).patch(style),
            );
        }
    }
}
