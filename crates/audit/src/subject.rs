use std::borrow::Cow;

use askup_terms::Call;
use serde::Deserialize;

/// The fields of an input that say what a call is about. Reading just these is far cheaper than reading all.
#[derive(Default, Deserialize)]
pub(crate) struct Subject<'a> {
    #[serde(borrow)]
    command: Option<Text<'a>>,
    #[serde(borrow, alias = "notebook_path")]
    file_path: Option<Text<'a>>,
    #[serde(borrow)]
    url: Option<Text<'a>>,
    #[serde(borrow)]
    path: Option<Text<'a>>,
    /// Of a `Network`, `Merge` or `Budget` request.
    #[serde(borrow, alias = "branch", alias = "scope")]
    host: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Subject<'a> {
    pub fn of(call: &'a Call) -> Self {
        serde_json::from_str(call.input.as_str()).unwrap_or_default()
    }

    /// The command, file or address, if it has one.
    pub fn text(&self) -> &str {
        [&self.command, &self.file_path, &self.url, &self.path, &self.host]
            .into_iter()
            .flatten()
            .next()
            .map_or("", |text| &text.0)
    }
}
