//! Text that is written in base64 or hex inside other text.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::Regex;

static BASE64: LazyLock<Regex> =
    LazyLock::new(|| crate::regex(r"[A-Za-z0-9+/_-]{16,}(?:\r?\n[A-Za-z0-9+/_-]{4,})*"));
/// Bare, or as in C, URLs, JSON and HTML.
static HEX: LazyLock<Regex> =
    LazyLock::new(|| crate::regex(r"(?:(?:0x|\\x|%|\\u00|&#x)?[0-9A-Fa-f]{2}[ ,:;\n-]{0,2}){8,}"));

/// Each stretch that decodes to text, with that text.
pub(crate) fn decoded(text: &str) -> impl Iterator<Item = (Range<usize>, String)> {
    let base64 = BASE64.find_iter(text).flat_map(|run| {
        let digit = |byte| match byte {
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            b'\r' | b'\n' => None,
            other => Some(other),
        };
        let digits: Vec<_> = run.as_str().bytes().filter_map(digit).collect();
        // Other words may run into it at either end.
        (0..4).filter_map(move |skipped| {
            let mut digits = digits[skipped..].to_vec();
            digits.resize(digits.len().next_multiple_of(4), b'A');
            Some((run.range(), STANDARD_NO_PAD.decode(digits).ok()?))
        })
    });
    let hex = HEX.find_iter(text).flat_map(|run| {
        let bare = run.as_str().replace("0x", "").replace("\\u00", "");
        let digits: Vec<_> = bare.chars().filter_map(|it| it.to_digit(16)).collect();
        let bytes =
            |digits: &[u32]| digits.as_chunks().0.iter().map(|[high, low]| (high * 16 + low) as u8).collect();
        [0, 1].map(|skipped| (run.range(), bytes(&digits[skipped..])))
    });
    base64.chain(hex).filter_map(|(span, bytes): (_, Vec<u8>)| {
        let plain = bytes.iter().filter(|it| it.is_ascii_graphic() || it.is_ascii_whitespace()).count();
        (plain * 4 >= bytes.len() * 3).then(|| (span, String::from_utf8_lossy(&bytes).into_owned()))
    })
}
