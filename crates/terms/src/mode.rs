use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How an agent's calls are treated where no rule settles them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// Ask.
    #[default]
    #[serde(alias = "manual")]
    Default,
    /// Also accept edits inside the working directories.
    AcceptEdits,
    /// Deny whatever is not read-only.
    Plan,
    /// Allow. Deny rules, ask rules and safety checks still bind.
    BypassPermissions,
    /// Deny instead of asking.
    DontAsk,
    /// Let the classifier decide.
    Auto,
    /// For children: the parent's mode and rules, and asks go up the tree.
    Bubble,
}

/// Which of the two modes that need an opt-in can be entered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Available {
    pub bypass: bool,
    pub auto: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a mode; use default, acceptEdits, plan, bypassPermissions, dontAsk, auto or bubble")]
pub struct UnknownMode(pub String);

impl Mode {
    pub const ALL: [Self; 7] = [
        Self::Default,
        Self::AcceptEdits,
        Self::Plan,
        Self::BypassPermissions,
        Self::DontAsk,
        Self::Auto,
        Self::Bubble,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::AcceptEdits => "acceptEdits",
            Self::Plan => "plan",
            Self::BypassPermissions => "bypassPermissions",
            Self::DontAsk => "dontAsk",
            Self::Auto => "auto",
            Self::Bubble => "bubble",
        }
    }

    /// The next mode in the cycle. Modes outside the cycle lead to `default`.
    #[must_use]
    pub fn next(self, available: Available) -> Self {
        match self {
            Self::Default => Self::AcceptEdits,
            Self::AcceptEdits => Self::Plan,
            Self::Plan if available.bypass => Self::BypassPermissions,
            Self::Plan | Self::BypassPermissions if available.auto => Self::Auto,
            _ => Self::Default,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, UnknownMode> {
        let name = text.trim();
        // Claude Code's help calls the default mode "manual".
        let name = if name.eq_ignore_ascii_case("manual") { "default" } else { name };
        Self::ALL
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| UnknownMode(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::Mode::*;
    use super::*;

    fn cycle(available: Available) -> Vec<Mode> {
        std::iter::successors(Some(AcceptEdits), |mode| (*mode != Default).then(|| mode.next(available))).collect()
    }

    #[test]
    fn the_cycle_skips_what_is_not_available() {
        assert_eq!(cycle(Available { bypass: false, auto: false }), [AcceptEdits, Plan, Default]);
        assert_eq!(cycle(Available { bypass: false, auto: true }), [AcceptEdits, Plan, Auto, Default]);
        assert_eq!(
            cycle(Available { bypass: true, auto: true }),
            [AcceptEdits, Plan, BypassPermissions, Auto, Default]
        );
        assert_eq!(DontAsk.next(Available { bypass: true, auto: true }), Default);
    }

    #[test]
    fn names_ignore_case() {
        assert_eq!(" acceptedits".parse::<Mode>().unwrap(), AcceptEdits);
        assert_eq!("Manual".parse::<Mode>().unwrap(), Default);
        assert!("yolo".parse::<Mode>().is_err());
    }
}
