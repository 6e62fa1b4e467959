//! Merging two sets of changes to a text, line by line.

use std::ops::Range;

use similar::{Algorithm, DiffOp};

/// Some lines of the base, and the lines that take their place.
#[derive(PartialEq)]
struct Hunk<'a> {
    base: Range<usize>,
    lines: &'a [&'a [u8]],
}

/// What `theirs` changed from `base`, applied to `ours`. `None` if the two change the same or adjacent lines, or are not text.
pub(crate) fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if ours == base || ours == theirs {
        return Some(theirs.to_vec());
    }
    if theirs == base {
        return Some(ours.to_vec());
    }
    if [base, ours, theirs].iter().any(|bytes| bytes.contains(&0)) {
        return None;
    }
    let [base, ours, theirs] =
        [base, ours, theirs].map(|it| it.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let mut all = hunks(&base, &ours);
    all.append(&mut hunks(&base, &theirs));
    all.sort_by_key(|hunk| (hunk.base.start, hunk.base.end));
    all.dedup();
    if all.windows(2).any(|pair| pair[1].base.start <= pair[0].base.end) {
        return None;
    }
    let mut merged = Vec::new();
    let mut next = 0;
    for hunk in all {
        merged.extend(base[next..hunk.base.start].iter().chain(hunk.lines).copied().flatten());
        next = hunk.base.end;
    }
    merged.extend(base[next..].iter().copied().flatten());
    Some(merged)
}

/// This algorithm gives up the shortest diff where finding it would take quadratic time.
fn hunks<'a>(base: &[&[u8]], changed: &'a [&'a [u8]]) -> Vec<Hunk<'a>> {
    let operations = similar::capture_diff_slices(Algorithm::Myers, base, changed);
    let is_equal = |operation: &DiffOp| matches!(operation, DiffOp::Equal { .. });
    let mut hunks = Vec::new();
    let [mut old, mut new] = [0, 0];
    for run in operations.chunk_by(|a, b| is_equal(a) == is_equal(b)) {
        let old_end = old + run.iter().map(|it| it.old_range().len()).sum::<usize>();
        let new_end = new + run.iter().map(|it| it.new_range().len()).sum::<usize>();
        if !is_equal(&run[0]) {
            hunks.push(Hunk { base: old..old_end, lines: &changed[new..new_end] });
        }
        old = old_end;
        new = new_end;
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is left, deleted, replaced or followed by a new one.
    fn edit(random: &mut fastrand::Rng, lines: Range<usize>) -> [String; 2] {
        let [mut original, mut edited] = [String::new(), String::new()];
        for number in lines {
            let line = format!("line {number}\n");
            original += &line;
            edited += &match random.u8(..6) {
                0 => String::new(),
                1 => format!("changed {number}\n"),
                2 => format!("{line}added {number}\r\n"),
                _ => line,
            };
        }
        [original, edited]
    }

    #[test]
    fn edits_to_different_parts_are_both_kept() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [top, new_top] = edit(&mut random, 0..10);
            let [bottom, new_bottom] = edit(&mut random, 10..20);
            let text = |top: &str, bottom: &str| format!("{top}between\n{bottom}no newline").into_bytes();
            let [base, ours, theirs] =
                [text(&top, &bottom), text(&new_top, &bottom), text(&top, &new_bottom)];
            assert_eq!(merge(&base, &ours, &theirs), Some(text(&new_top, &new_bottom)), "seed {seed}");
            assert_eq!(merge(&base, &theirs, &ours), Some(text(&new_top, &new_bottom)), "seed {seed}");
        }
    }

    #[test]
    fn the_same_and_adjacent_lines_conflict_unless_both_made_the_same_change() {
        let merged = |ours: &str, theirs: &str| merge(b"a\nb\nc\nd\n", ours.as_bytes(), theirs.as_bytes());
        assert_eq!(merged("a\nX\nc\nd\n", "a\nY\nc\nd\n"), None);
        assert_eq!(merged("a\nX\nc\nd\n", "a\nb\nY\nd\n"), None);
        assert_eq!(merged("a\nb\nX\nc\nd\n", "a\nb\nY\nc\nd\n"), None);
        assert_eq!(merged("X\nb\nc\nd\n", "X\nb\nc\nY\n").unwrap(), b"X\nb\nc\nY\n");
        assert_eq!(merged("X\0\nb\nc\nd\n", "a\nb\nc\nY\n"), None);
    }
}
