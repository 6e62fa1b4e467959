//! Showing a setting or a command without the secrets that are written in it.

use std::sync::LazyLock;

use regex::Regex;

/// What comes before a secret, and the secret: in a URL, in a header, after an option, and after a user's name.
static PLACES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r#"(://[^/:@"'\s]*:)[^/"'\s]*(@)"#,
        r#"((?:Bearer|Basic) )[^\s"'$\\]+"#,
        r#"(--?[a-z-]*(?:token|password|secret|key)[= ]["']?)[^\s"'$\\/~-][^\s"'\\]*"#,
        r#"((?:-u|--user) ["']?[^\s:"']+:)[^\s"'$\\]+"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("it is valid"))
});

/// A text with `(hidden)` for each secret that its form gives away.
pub fn with_secrets_hidden(text: &str) -> String {
    let mut text = text.to_owned();
    for place in &*PLACES {
        text = place.replace_all(&text, "$1(hidden)$2").into_owned();
    }
    for password in crate::secrets::passwords_in(&text.replace(['"', '\''], " ")) {
        text = text.replace(&format!("={password}"), "=(hidden)");
    }
    crate::Masker::default().mask(&text).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_secret_is_hidden() {
        for (text, shown) in [
            (
                "curl -u me:pw -H 'Authorization: Bearer pw'",
                "curl -u me:(hidden) -H 'Authorization: Bearer (hidden)'",
            ),
            (
                "srv --api-key pw --token=pw --key /etc/k --token $T",
                "srv --api-key (hidden) --token=(hidden) --key /etc/k --token $T",
            ),
            ("postgres://me:p@w@db/x?token=pw", "postgres://me:(hidden)@db/x?token=(hidden)"),
        ] {
            assert_eq!(super::with_secrets_hidden(text), shown);
        }
    }
}
