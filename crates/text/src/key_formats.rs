//! Credentials that their issuers mark with a prefix.

/// A prefix, and the least number of characters after it.
const PREFIXES: &[(&str, usize)] = &[
    ("sk-", 20),
    ("sk_live_", 16),
    ("sk_test_", 16),
    ("rk_live_", 16),
    ("rk_test_", 16),
    ("whsec_", 24),
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("github_pat_", 22),
    ("glpat-", 20),
    ("glrt-", 20),
    ("gsk_", 32),
    ("xoxa-", 10),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("xoxr-", 10),
    ("xoxs-", 10),
    ("xapp-", 20),
    ("xai-", 40),
    ("AIza", 35),
    ("GOCSPX-", 20),
    ("ya29.", 20),
    ("npm_", 36),
    ("pypi-AgE", 40),
    ("hf_", 30),
    ("hvs.", 24),
    ("dop_v1_", 40),
    ("dckr_pat_", 20),
    ("shpat_", 32),
    ("sbp_", 40),
    ("lin_api_", 32),
    ("SG.", 60),
    ("tskey-", 20),
    ("AGE-SECRET-KEY-1", 40),
];

/// The shortest credential of any format here.
const SHORTEST: usize = 15;

/// Whether a whole word of letters, digits, `_`, `-` and `.` is a credential.
pub(crate) fn is_key(word: &str) -> bool {
    word.len() >= SHORTEST
        && (is_aws_key_id(word)
            || is_web_token(word)
            || PREFIXES.iter().any(|&(prefix, least)| {
                word.strip_prefix(prefix).is_some_and(|rest| rest.len() >= least && !is_phrase(rest))
            }))
}

/// A Telegram bot's token is its number, a colon and this.
pub(crate) fn is_bot_secret(before: &str, word: &str) -> bool {
    word.len() >= 34
        && word.starts_with("AA")
        && before.strip_suffix(':').is_some_and(|id| id.bytes().rev().take_while(u8::is_ascii_digit).count() >= 6)
}

/// Short lower-case words joined into a name, as in `sk-learn-compatible-estimators`.
fn is_phrase(text: &str) -> bool {
    text.split(['-', '_', '.'])
        .all(|part| part.len() < 16 && (part.len() < 5 || part.bytes().all(|byte| byte.is_ascii_lowercase())))
}

fn is_aws_key_id(word: &str) -> bool {
    word.len() == 20
        && (word.starts_with("AKIA") || word.starts_with("ASIA"))
        && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}

fn is_web_token(word: &str) -> bool {
    word.starts_with("eyJ") && word.len() >= 30 && word.matches('.').count() >= 2
}
