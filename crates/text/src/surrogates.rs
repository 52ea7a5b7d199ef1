use std::borrow::Cow;

/// Replaces each escape of an unpaired UTF-16 surrogate in a JSON text with that of U+FFFD.
///
/// JavaScript writes them when a string is cut inside a pair. Strict parsers reject them, and lenient ones differ.
pub fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    if [br"\ud", br"\uD"].iter().all(|prefix| memchr::memmem::find(json, *prefix).is_none()) {
        return Cow::Borrowed(json);
    }
    let parse_escape = |index: usize| {
        let digits = json.get(index..index + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut repaired, mut index) = (Cow::Borrowed(json), 0);
    while let Some(distance) = json.get(index..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        index += distance;
        index += match parse_escape(index) {
            Some(0xd800..0xdc00) if matches!(parse_escape(index + 6), Some(0xdc00..0xe000)) => 12,
            Some(0xd800..0xe000) => {
                repaired.to_mut()[index + 2..index + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
    repaired
}
