//! Which lines of a file of settings plainly hold no secret. People write secrets down in more ways than can be listed, so this
//! lists the harmless ways, and doubts every other.

use std::sync::LazyLock;

use regex::Regex;

use crate::mask::is_placeholder;
use crate::secrets::{PUBLISHED, has_secret_name, in_capitals, is_secret, is_switch, passwords_in};

/// A recovery phrase has at least twelve.
const MAX_WORDS: usize = 11;
const MAX_LETTERS: usize = 15;
const MAX_DIGITS: usize = 6;
/// For a word with both letters and digits, such as `utf8`.
const MAX_MIXED: usize = 4;
const PUNCTUATION: &str = " \t.,:/_-#\"'[]{}";
/// How the lines start that git writes around a conflict.
const CONFLICT_MARKS: &[&str] = &["<<<<<<<", "|||||||", "=======", ">>>>>>>"];

/// The start of a setting, or of one that is commented out, up to its value.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^[#\s]*(?:export\s+)?["']?([A-Za-z_][A-Za-z0-9_.-]*)["']?\s*(?:=|:\s|:$)"#)
        .expect("it is valid")
});

/// Values with more in them than words and numbers: a wildcard, an email address, a locale, an amount, and a name in camel case.
static COMMON_SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"\*",
        r"[a-z.+-]{1,30}@[a-z.-]{1,30}\.[a-z]{2,10}",
        r"[a-z]{2}_[A-Z]{2}\.(?i:utf-?8)",
        r"[0-9]{1,6}(?i:ms|[smhd]|[kmg]i?b?)",
        r"(?:[A-Z][a-z]{1,10}){2,3}",
    ];
    Regex::new(&format!("^(?:{})$", shapes.join("|"))).expect("it is valid")
});

/// The words of each value or line in a file's text that is not plainly harmless.
pub fn doubtful_words_in(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for line in text.lines() {
        let (name, value) = match NAME.captures(line).map(|found| found.extract()) {
            Some((start, [name])) => (name, line.strip_prefix(start).unwrap_or(line)),
            None => ("", line),
        };
        let is_gits = CONFLICT_MARKS.iter().any(|mark| line.starts_with(mark));
        if !is_gits && !is_plain(name, value.trim().trim_end_matches(',').trim_matches(['"', '\''])) {
            let pieces = value.split(|it: char| it.is_whitespace() || "\"'=\\".contains(it));
            words.extend(pieces.filter(|it| !it.is_empty()).map(str::to_owned));
        }
    }
    words
}

fn is_plain(name: &str, value: &str) -> bool {
    if is_switch(value) || is_placeholder(value) || PUBLISHED.iter().any(|prefix| name.starts_with(prefix)) {
        return true;
    }
    if COMMON_SHAPE.is_match(value) {
        return !is_secret(name, value);
    }
    let passwords = passwords_in(value);
    let has_public_login = !passwords.is_empty() && passwords.into_iter().all(is_placeholder);
    let value = if has_public_login { value.replacen('@', " ", 1) } else { value.to_owned() };
    let is_between_words = |it| PUNCTUATION.contains(it) || ("?&=+".contains(it) && value.contains("://"));
    let words: Vec<&str> = value.split(is_between_words).filter(|it| !it.is_empty()).collect();
    let has = |is_kind: fn(&u8) -> bool| value.bytes().any(|it| is_kind(&it));
    let is_like_a_password =
        has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    !is_secret(name, &value)
        && !is_like_a_password
        && words.len() <= MAX_WORDS
        && words.iter().all(|word| is_plain_word(word) && !has_secret_name(&in_capitals(word)))
}

/// Whether it is a number, or a word in small letters, in capitals, or with a capital first.
fn is_plain_word(word: &str) -> bool {
    if word.bytes().all(|it| it.is_ascii_digit()) {
        return word.len() <= MAX_DIGITS;
    }
    if word.bytes().all(|it| it.is_ascii_alphabetic()) {
        let is_in_capitals = word.bytes().all(|it| it.is_ascii_uppercase());
        return word.len() <= MAX_LETTERS
            && (is_in_capitals || word.bytes().skip(1).all(|it| it.is_ascii_lowercase()));
    }
    word.len() <= MAX_MIXED && word.bytes().all(|it| it.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_settings_are_plain() {
        let text = "DEBUG=1\r\nexport PORT = 3000 # mine\n\n# For the tests\nLOG_LEVEL=INFO\nAPP_NAME=\"My Shop\"\nAUTH_ENABLED=true
            TOKEN_TTL=60\nAPI_URL=http://127.0.0.1:8080/v1\nDB_PASSWORD=postgres\nDB=postgres://app:postgres@localhost/app_test
            DB=postgresql+psycopg://localhost/app?sslmode=disable\nFROM=me@example.com\nLANG=en_US.UTF-8\nWAIT=5000ms\nCORS=*\nAPP=MyShop
            #S3_BUCKET=uploads\nMAX_TOKENS=4096\nAPI_KEY=\nNEXT_PUBLIC_MAP=4fJq81LmZx07\n{\n  \"IsEncrypted\": false,\n  zones: [a, b]\n}
<<<<<<< HEAD\n=======\n>>>>>>> 1a2b3c4 (Add a key)";
        assert_eq!(doubtful_words_in(text), [""; 0]);
    }

    #[test]
    fn a_plain_word_is_doubted_where_a_secret_would_stand() {
        for form in [
            "DB_PASSWORD=%",
            "DB_PASSWORD=[%",
            "DB_PASSWORD=\"\" # %",
            "API_KEYS=[\"%\"]",
            "  \"token\": \"%\",",
            "# The password is %",
            "A=smtp://me@corp.test:%@mail.test",
            "A=postgres://me:$%@db",
            "A=https://%@git.test",
            "https://me:%@git.test",
            "A=${B:=%}",
            "A=https://maps.test/?key=%",
            "DB_PASSWORD=%@home.town",
            "A=--user me --password %",
            "A=Server=x; Password = %;",
            "A=env=dev,api-key=%",
            "A=\"% winner thank year wave sausage worth useful legal winner thank yellow\"",
        ] {
            let words = doubtful_words_in(&form.replace('%', "sunny"));
            assert!(words.iter().any(|word| word.contains("sunny")), "{form}");
        }
    }

    #[test]
    fn a_value_like_a_password_is_doubted_under_any_name() {
        for value in [
            "Sunny-day-77",
            "hunter2",
            "k9Xw2mQp",
            "xKqTbWmz",
            "x!y",
            "83920174",
            "qwhzmxkvbtrnplsd",
            "пароль",
        ] {
            assert_eq!(doubtful_words_in(&format!("THING={value}")), [value]);
        }
    }
}
