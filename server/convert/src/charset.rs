//! The text of a response, in whatever encoding it came.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

/// How far into a page its own declaration is looked for.
const PRESCAN_BYTES: usize = 2048;

/// Goes by a byte order mark, the `Content-Type`, a page's own declaration, and last a guess. `None` if it is binary.
pub fn decode(bytes: &[u8], content_type: &str) -> Option<String> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(PRESCAN_BYTES)]).to_ascii_lowercase();
    let own = || {
        start
            .split("<meta")
            .skip(1)
            .find_map(|tag| named(tag.split('>').next()?))
            .map(Encoding::output_encoding)
    };
    let guess = || {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&bytes[..bytes.len().min(64 << 10)], false);
        let is_utf8 = std::str::from_utf8(bytes).map_or_else(|error| error.error_len().is_none(), |_| true);
        if is_utf8 { encoding_rs::UTF_8 } else { detector.guess(None, Utf8Detection::Allow) }
    };
    let (text, ..) =
        named(&content_type.to_ascii_lowercase()).or_else(own).unwrap_or_else(guess).decode(bytes);
    (!text.contains('\0')).then(|| text.into_owned())
}

fn named(declaration: &str) -> Option<&'static Encoding> {
    let label = declaration.split_once("charset")?.1.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label(label.split([' ', ';', '"', '\'', '/']).next()?.as_bytes())
}
