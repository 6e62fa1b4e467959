//! What commands find in the place of a hidden file, and knowing it again where they have copied it.

use std::io::Read;

/// How the notice starts. No ordinary text has this in it, so the notice can be known even when it is cut short or put among other
/// words. It is in two parts here, so that this file does not pass for a copy.
pub const NOTICE_START: &str = concat!("#>", "Hid");
const NOTICE_REST: &str = "den by the sandbox. Only the user can open this file to commands.\n";
const MAX_BYTES: u64 = 1 << 20;
/// How much of a file is searched at a time.
const PART_BYTES: u64 = 64 << 10;

/// The notice, cut or filled with line breaks to a size. At the file's own size, git can be told that nothing has changed.
pub fn stand_in_text(size: Option<u64>) -> Vec<u8> {
    let notice = [NOTICE_START, NOTICE_REST].concat();
    let size = size.map_or(notice.len(), |size| size.min(MAX_BYTES) as usize);
    notice.bytes().chain(std::iter::repeat(b'\n')).take(size).collect()
}

/// Whether a file's contents are text with the notice in it.
pub fn has_notice(mut contents: impl Read) -> bool {
    let mut part = Vec::new();
    while contents.by_ref().take(PART_BYTES).read_to_end(&mut part).is_ok_and(|length| length > 0) {
        if part.contains(&0) {
            return false;
        } else if memchr::memmem::find(&part, NOTICE_START.as_bytes()).is_some() {
            return true;
        }
        // The notice may begin at the end of this part.
        part.drain(..part.len().saturating_sub(NOTICE_START.len()));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_of_any_size_is_known_anywhere_in_a_text() {
        for size in 5..100 {
            let notice = stand_in_text(Some(size));
            assert_eq!(notice.len() as u64, size);
            let before = vec![b'x'; (PART_BYTES + 10 - size) as usize];
            assert!(has_notice(&[&before[..], &notice, b"=\r\n"].concat()[..]), "{size}");
            assert!(!has_notice(&[b"\0", &notice[..]].concat()[..]));
        }
        assert!(!has_notice(&b"# Hidden by the sandbox\n#> Hidden\n"[..]));
    }
}
