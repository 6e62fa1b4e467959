//! What commands find in the place of a hidden file, and knowing it again where they have copied it.

/// It is a comment in most formats. No ordinary line starts like it, so it can be known even when it is cut short.
const NOTICE: &str = "#>Hidden by the sandbox. Only the user can open this file to commands.";
/// A shorter line could be anything.
const MIN_BYTES: usize = 4;
const MAX_BYTES: u64 = 1 << 20;

/// The notice, cut or filled with line breaks to a size. At the file's own size, git can be told that nothing has changed.
pub fn stand_in_text(size: Option<u64>) -> Vec<u8> {
    let size = size.map_or(NOTICE.len() + 1, |size| size.min(MAX_BYTES) as usize);
    let line = NOTICE.bytes().take(size.saturating_sub(1));
    line.chain(std::iter::repeat(b'\n')).take(size).collect()
}

/// Each line that the notice may be cut to.
pub fn notice_lines() -> impl Iterator<Item = &'static str> {
    (MIN_BYTES..=NOTICE.len()).filter_map(|length| NOTICE.get(..length))
}

/// Whether a file's contents have one of those lines.
pub fn has_notice(contents: &[u8]) -> bool {
    let mut lines = contents.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    lines.any(|line| line.len() >= MIN_BYTES && NOTICE.as_bytes().starts_with(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_of_any_size_is_known_among_other_lines_and_a_mention_of_it_is_not() {
        for size in 5..200 {
            let text = stand_in_text(Some(size));
            assert_eq!(text.len() as u64, size);
            assert!(has_notice(&[b"A=1\n", &text[..], b"B=2\n"].concat()), "{size}");
            assert!(notice_lines().any(|line| text.starts_with(format!("{line}\n").as_bytes())), "{size}");
        }
        assert!(!has_notice(format!("# Hidden\n#>\nIt says: {NOTICE}\n").as_bytes()));
    }
}
