//! Masks secrets in what tools return, and puts them back in what the model writes.
//!
//! It is a filter for accidents. A command that encodes a secret gets it past.

use std::borrow::Cow;
use std::ops::Range;

use coderd_encoding::sha256_hex;
use memchr::memmem;
use serde_json::Value;

/// How each kind of token starts, and the least that follows.
#[rustfmt::skip]
const SHAPES: &[(&str, usize)] = &[
    ("sk-", 24), ("sk_live_", 16), ("rk_live_", 16), ("gsk_", 30), ("xai-", 30), ("hf_", 30), ("AIza", 30),
    ("ghp_", 30), ("gho_", 30), ("ghu_", 30), ("ghs_", 30), ("ghr_", 30), ("github_pat_", 30), ("glpat-", 20),
    ("AKIA", 16), ("ASIA", 16), ("xoxb-", 16), ("xoxp-", 16), ("npm_", 36), ("pypi-", 50), ("eyJ", 60),
];
const KEY_OPENS: &[u8] = b"-----BEGIN ";
const KEY_TITLE_ENDS: &[&[u8]] = &[b"PRIVATE KEY-----", b"PRIVATE KEY BLOCK-----"];
const KEY_CLOSES: &[u8] = b"-----END ";
/// The most that is held back from a stream, in case it is the start of a secret.
const MAX_HELD: usize = 16 << 10;

/// Passwords that everyone knows. To mask one would only hide the code that has the word.
#[rustfmt::skip]
const PLACEHOLDERS: &[&str] = &[
    "postgres", "postgresql", "mysql", "mariadb", "redis", "mongo", "mongodb", "rabbitmq", "minioadmin", "guest", "root", "admin",
    "administrator", "user", "pass", "passwd", "password", "secret", "token", "test", "testing", "example", "changeme", "default",
    "development", "local", "localhost", "none", "dummy", "placeholder", "required", "string", "todo", "xxxx", "1234", "12345",
];
/// A shorter value is not masked at all.
const MIN_BYTES: usize = 4;

/// Knows some secrets by their value, and others by their shape.
#[derive(Clone, Default)]
pub struct Masker {
    known: Vec<String>,
}

pub(crate) fn is_placeholder(value: &str) -> bool {
    PLACEHOLDERS.iter().any(|it| value.eq_ignore_ascii_case(it))
}

/// Whether a text has a token of a well-known shape.
pub(crate) fn has_token(text: &str) -> bool {
    text.len() >= 20 && !token_places(text.as_bytes()).is_empty()
}

impl Masker {
    /// Each line of a value counts by itself, and so does a password inside it. Paths and well-known passwords are left out.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut known = Vec::new();
        for value in values {
            known.extend(crate::secrets::passwords_in(&value).into_iter().map(str::to_owned));
            let lines = value.trim().lines().filter(|line| line.len() >= 8 || *line == value.trim());
            known.extend(lines.map(str::to_owned));
        }
        known.retain(|value| value.len() >= MIN_BYTES && !is_placeholder(value) && !is_path(value));
        known.sort();
        known.dedup();
        Self { known }
    }

    /// One that knows some more values.
    pub fn with(&self, values: Vec<String>) -> Self {
        let mut known = [&self.known[..], &Self::new(values).known].concat();
        known.sort();
        known.dedup();
        Self { known }
    }

    /// The values that it knows.
    pub fn values(&self) -> &[String] {
        &self.known
    }

    /// Whether it knows no value.
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Masks each string in some JSON, and says whether any had a secret.
    pub fn mask_strings(&self, value: &mut Value) -> bool {
        let inner: Vec<_> = match value {
            Value::String(text) if text.len() >= MIN_BYTES => {
                let Cow::Owned(masked) = self.mask(text) else { return false };
                *text = masked;
                return true;
            }
            Value::Array(all) => all.iter_mut().collect(),
            Value::Object(all) => all.values_mut().collect(),
            _ => return false,
        };
        let mut had_one = false;
        for value in inner {
            had_one |= self.mask_strings(value);
        }
        had_one
    }

    /// Masks a person's own message. Only secrets that are known by value are masked, since the person gave any other on
    /// purpose.
    pub fn mask_known(&self, text: &str) -> String {
        String::from_utf8_lossy(&with_masks(text.as_bytes(), joined(self.known_places(text.as_bytes()))))
            .into_owned()
    }

    /// The text with a mask for each secret. Lines stay where they are.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }

    /// Takes from the start of a stream's buffer all that can be judged already, and masks it.
    pub fn release(&self, buffer: &mut Vec<u8>, is_end: bool) -> Vec<u8> {
        let held_from = if is_end { buffer.len() } else { self.first_undecided(buffer) };
        let held = buffer.split_off(held_from);
        let ready = std::mem::replace(buffer, held);
        match self.mask_bytes(&ready) {
            Cow::Borrowed(_) => ready,
            Cow::Owned(masked) => masked,
        }
    }

    /// Puts back the secrets of `file` wherever `text` has their masks. The error is a mask that is none of them.
    pub fn unmask<'t>(&self, text: &'t str, file: &str) -> Result<Cow<'t, str>, String> {
        if masks_in(text).next().is_none() {
            return Ok(text.into());
        }
        let secrets: Vec<_> =
            self.find(file.as_bytes()).into_iter().filter_map(|place| file.get(place)).collect();
        let mut restored = text.to_owned();
        for mask in masks_in(text) {
            let mut candidates = secrets.iter().filter(|secret| mask_of(secret.as_bytes()) == mask);
            match candidates.next() {
                Some(secret) if candidates.all(|other| other == secret) => {
                    restored = restored.replace(mask, secret)
                }
                None if file.contains(mask) => {}
                _ => return Err(mask.to_owned()),
            }
        }
        Ok(restored.into())
    }

    fn mask_bytes<'t>(&self, bytes: &'t [u8]) -> Cow<'t, [u8]> {
        with_masks(bytes, self.find(bytes))
    }

    fn known_places(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for value in &self.known {
            let found = memmem::find_iter(bytes, value).map(|start| start..start + value.len());
            places
                .extend(found.filter(|place| is_distinctive(value.as_bytes()) || stands_alone(bytes, place)));
        }
        places
    }

    /// The places of the secrets, in order and apart.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = self.known_places(bytes);
        places.extend(token_places(bytes));
        places.extend(memmem::find_iter(bytes, "://").filter_map(|at| url_password(bytes, at + 3)));
        for body in key_bodies(bytes) {
            let mut at = body.start;
            while at < body.end {
                // In JSON, the lines of a key are joined by `\n`.
                let line = run(&bytes[..body.end], at, |byte| {
                    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
                });
                at = line.end + if bytes.get(line.end) == Some(&b'\\') { 2 } else { 1 };
                if line.len() >= 20 && bytes[line.clone()].iter().any(u8::is_ascii_digit) {
                    places.push(line);
                }
            }
        }
        joined(places)
    }

    /// Where the part starts that more bytes could turn into a secret.
    fn first_undecided(&self, bytes: &[u8]) -> usize {
        let window = bytes.len().saturating_sub(MAX_HELD);
        let recent = &bytes[window..];
        let after_last = |ends: fn(&u8) -> bool| recent.iter().rposition(ends).map_or(0, |at| at + 1);
        let line = after_last(|byte| *byte == b'\n');
        let word = after_last(|byte| byte.is_ascii_whitespace());
        let starts = |opening: &[u8]| {
            (line.max(recent.len().saturating_sub(opening.len()))..recent.len())
                .find(|at| opening.starts_with(&recent[*at..]))
        };
        let known = self.known.iter().filter_map(|value| starts(value.as_bytes()));
        let openings = || SHAPES.iter().map(|(opening, _)| opening.as_bytes()).chain([&b"://"[..]]);
        let is_open = openings()
            .any(|opening| memmem::find(&recent[word..], opening).is_some() || starts(opening).is_some());
        let title =
            memmem::rfind(&recent[line..], KEY_OPENS).map(|at| line + at).or_else(|| starts(KEY_OPENS));
        let key = key_bodies(recent)
            .last()
            .filter(|body| body.end == recent.len())
            .and_then(|body| memmem::rfind(&recent[..body.start], KEY_OPENS));
        let held = window
            + known.chain(is_open.then_some(word)).chain(title).chain(key).min().unwrap_or(recent.len());
        if held == bytes.len() {
            return held;
        }
        // Neither a secret nor a key is ever split.
        let keys = key_bodies(bytes).filter_map(|body| {
            Some(memmem::rfind(&bytes[..body.start], KEY_OPENS)?..body.end + KEY_CLOSES.len())
        });
        let split = self
            .find(bytes)
            .into_iter()
            .chain(keys)
            .filter(|place| place.start >= window && place.contains(&held));
        split.map(|place| place.start).min().unwrap_or(held)
    }
}

/// A key in base64 may start with a slash too.
fn is_path(value: &str) -> bool {
    match value.strip_prefix('/').and_then(|rest| rest.split_once('/')) {
        Some((top, _)) => {
            top == "Users" || (top.len() > 2 && top.bytes().all(|byte| byte.is_ascii_lowercase()))
        }
        None => value.get(1..3) == Some(":\\"),
    }
}

fn token_places(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    for (opening, least) in SHAPES {
        let mut scanned = 0;
        for start in memmem::find_iter(bytes, opening) {
            if start >= scanned && (start == 0 || !bytes[start - 1].is_ascii_alphanumeric()) {
                let token = run(bytes, start, |byte| is_token(byte) || (byte == b'.' && *opening == "eyJ"));
                scanned = token.end;
                if is_token_of(opening, *least, &bytes[token.clone()]) {
                    places.push(token);
                }
            }
        }
    }
    places
}

/// Whether a short value is a secret where it was found. It must not be part of a longer name or of a path, and one that
/// could be a common word or number must be the value of something, or the whole line.
fn stands_alone(bytes: &[u8], place: &Range<usize>) -> bool {
    let before = &bytes[..place.start];
    let value = &bytes[place.clone()];
    let after = &bytes[place.end..];
    let joins = |byte: &u8| is_token(*byte) || *byte == b'/';
    let has_suffix = matches!(after, [b'.', next, ..] if next.is_ascii_alphabetic());
    if before.last().is_some_and(|byte| joins(byte) || *byte == b'.')
        || after.first().is_some_and(joins)
        || has_suffix
    {
        return false;
    }
    let is_common = value.len() < 8
        && (value.iter().all(u8::is_ascii_alphabetic) || value.iter().all(u8::is_ascii_digit));
    let opening = before.iter().rfind(|byte| !b" \"'".contains(byte));
    let is_whole_line =
        opening.is_none_or(|byte| *byte == b'\n') && after.first().is_none_or(|byte| b"\r\n".contains(byte));
    !is_common || is_whole_line || opening.is_some_and(|byte| b"=:".contains(byte))
}

/// Some places, in order and apart.
fn joined(mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_by_key(|place| place.start);
    places.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    places
}

fn with_masks(bytes: &[u8], places: Vec<Range<usize>>) -> Cow<'_, [u8]> {
    let mut masked = Vec::new();
    let mut done = 0;
    for place in places {
        masked.extend_from_slice(&bytes[done..place.start]);
        done = place.end;
        masked.extend_from_slice(mask_of(&bytes[place]).as_bytes());
    }
    if done == 0 { bytes.into() } else { [&masked, &bytes[done..]].concat().into() }
}

fn mask_of(secret: &[u8]) -> String {
    format!("[secret:{:.6}]", sha256_hex(secret))
}

fn masks_in(text: &str) -> impl Iterator<Item = &str> {
    let whole =
        text.match_indices("[secret:").filter_map(|(at, _)| text.get(at..at + "[secret:123456]".len()));
    whole.filter(|mask| {
        mask.ends_with(']')
            && mask.bytes().skip("[secret:".len()).take(6).all(|byte| byte.is_ascii_hexdigit())
    })
}

fn is_distinctive(value: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| value.iter().any(class);
    value.len() >= 16 || (value.len() >= 8 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic))
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(&byte)
}

/// A name in code, such as `npm_config_something_long`, has no digit or capital in it.
fn is_token_of(opening: &str, least: usize, token: &[u8]) -> bool {
    let rest = &token[opening.len()..];
    let is_shaped = match opening {
        "eyJ" => memmem::find(rest, b".eyJ").is_some(),
        "AKIA" | "ASIA" => {
            rest.len() == least && rest.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
        }
        _ => {
            rest.iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
                || rest.iter().all(u8::is_ascii_alphabetic)
        }
    };
    rest.len() >= least && is_shaped
}

fn run(bytes: &[u8], start: usize, belongs: impl Fn(u8) -> bool) -> Range<usize> {
    start..start + bytes[start..].iter().take_while(|byte| belongs(**byte)).count()
}

fn url_password(bytes: &[u8], authority: usize) -> Option<Range<usize>> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b":/@\"'${<[".contains(&byte);
    let user = run(bytes, authority, is_plain);
    let password = (bytes.get(user.end) == Some(&b':')).then(|| run(bytes, user.end + 1, is_plain))?;
    (bytes.get(password.end) == Some(&b'@') && is_distinctive(&bytes[password.clone()])).then_some(password)
}

/// What follows the title of each private key, up to its closing line or the end of the text.
fn key_bodies(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(bytes, KEY_OPENS).filter_map(|at| {
        let title = &bytes[at..bytes.len().min(at + 60)];
        let start = at + KEY_TITLE_ENDS.iter().find_map(|end| Some(memmem::find(title, end)? + end.len()))?;
        let body = &bytes[start..bytes.len().min(start + MAX_HELD)];
        Some(start..start + memmem::find(body, KEY_CLOSES).unwrap_or(body.len()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn masker() -> Masker {
        Masker::new(["hunter2 hunter2", "postgres", "/run/secrets/file1"].map(str::to_owned))
    }

    /// A text, and its secrets. They are assembled here so that no scanner takes them for real ones.
    fn sample() -> (String, Vec<String>) {
        let filler = "aB3".repeat(14);
        let shaped = [
            format!("ghp_{filler}"),
            format!("sk-ant-{filler}"),
            format!("AKIA{}", "A7".repeat(8)),
            format!("eyJ{filler}.eyJ{filler}.x1"),
        ];
        let line = format!("MII{filler}+/");
        let password = "s3cr3tpass".to_owned();
        let key = format!("-----BEGIN RSA PRIVATE {0}-----\n{line}\n-----END RSA PRIVATE {0}-----", "KEY");
        let text = format!(
            "a={} 銀\npw: hunter2 hunter2!\npostgres://app:{password}@db/x\n{key}\n",
            shaped.join(",")
        );
        (text, shaped.into_iter().chain([line, password, "hunter2 hunter2".to_owned()]).collect())
    }

    #[test]
    fn secrets_are_masked_once_and_come_back_in_their_own_file_alone() {
        let (text, secrets) = sample();
        let masker = masker();
        let masked = masker.mask(&text);
        assert_eq!(
            masked,
            secrets
                .iter()
                .fold(text.clone(), |text, secret| text.replace(secret, &mask_of(secret.as_bytes())))
        );
        assert_eq!(masker.mask(&masked), masked);
        assert_eq!(masker.unmask(&masked, &text).unwrap(), text);
        assert!(masker.unmask(&masked, "another file").is_err());
    }

    #[test]
    fn ordinary_code_is_left_alone() {
        let code = "task-runner-with-a-very-long-name-2 sk-learn-is-not-a-key-whatever-its-length postgres /run/secrets/file1 \
                    npm_config_some_setting_with_a_very_long_name https://user:${PASSWORD1}@host http://host:8080/a@b";
        assert_eq!(masker().mask(code), code);
    }

    #[test]
    fn a_key_that_starts_with_a_slash_is_no_path() {
        let key = "/Xa81b/Qm+dummy0123456789";
        assert_eq!(Masker::new([key.to_owned()]).mask(key), mask_of(key.as_bytes()));
    }

    #[test]
    fn a_short_password_is_masked_only_where_it_stands_alone() {
        let masker = Masker::new(["correcthorse", "x7!k", "shop", "Server=a;Pwd=tiger9"].map(str::to_owned));
        for secret in ["it is correcthorse.", "(x7!k)", "PW=shop", "shop\n", "login: tiger9"] {
            assert!(masker.mask(secret).contains("[secret:"), "{secret}");
        }
        let code = "the shop is in src/correcthorse/ and correcthorse_test.py or shop.py";
        assert_eq!(masker.mask(code), code);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_stream_is_masked_the_same_however_it_is_cut(sizes in prop::collection::vec(1usize..40, 1..20)) {
            let ((text, _), masker) = (sample(), masker());
            let (mut rest, mut buffer, mut masked) = (text.as_bytes(), Vec::new(), Vec::new());
            for size in sizes.iter().cycle() {
                let Some(chunk) = rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty()) else { break };
                buffer.extend_from_slice(chunk);
                masked.extend(masker.release(&mut buffer, false));
            }
            prop_assert_eq!(String::from_utf8(masked).unwrap(), masker.mask(&text));
        }
    }
}
