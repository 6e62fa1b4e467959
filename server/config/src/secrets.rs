//! Which environment variables must never be written to disk.

/// A name with one of these words in it holds a secret.
const SECRET_WORDS: &[&str] =
    &["KEY", "KEYS", "PASS", "PASSPHRASE", "PWD", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "DSN", "WEBHOOK"];
/// As does one with a word that ends in one of these, such as `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] =
    &["TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "APIKEY", "CREDENTIAL", "CREDENTIALS"];
/// Unless its last word says that it only points at the secret, or describes it.
const POINTERS: &[&str] =
    &["FILE", "PATH", "DIR", "SOCK", "ID", "PROVIDER", "MODEL", "TYPE", "METHOD", "MODE", "ALGORITHM"];

/// Whether a variable is secret, judged by its name, or by a password in a URL.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    let points_elsewhere =
        name == "PWD" || name.rsplit('_').next().is_some_and(|last| POINTERS.contains(&last));
    let by_name = name.split(['_', '-']).any(secret_word) && !points_elsewhere;
    !value.is_empty() && (by_name || has_url_password(value))
}

/// The secret values in the text of a `.env` file. Unlike a loader, it expands nothing and gets past a broken line.
pub fn dotenv_secrets(text: &str) -> impl Iterator<Item = String> {
    let pairs = text.lines().filter_map(|line| {
        line.trim_start_matches(['\u{feff}', ' ', '\t']).trim_start_matches("export ").split_once('=')
    });
    let unquoted = pairs.map(|(name, value)| {
        let quoted = ['"', '\''].into_iter().find_map(|it| value.trim().strip_prefix(it)?.split_once(it));
        let plain = || value.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        (name.trim(), quoted.map(|it| it.0).filter(|it| !it.ends_with('\\')).unwrap_or_else(plain))
    });
    unquoted.filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value.to_owned())
}

fn has_url_password(value: &str) -> bool {
    value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    })
}

#[cfg(test)]
mod tests {
    use super::is_secret;

    #[test]
    fn a_quoted_value_keeps_what_looks_like_a_comment() {
        let found = super::dotenv_secrets("PASSWORD=\"abc #def\" # mine\nexport TOKEN=ghi # note\nPORT=1");
        assert_eq!(found.collect::<Vec<_>>(), ["abc #def", "ghi"]);
    }

    #[test]
    fn secrets_are_known_by_name() {
        for name in ["ANTHROPIC_API_KEY", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "npm_config__authToken"] {
            assert!(is_secret(name, "x"), "{name}");
        }
        for name in
            ["PATH", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "TOKEN_FILE", "AUTH_PROVIDER"]
        {
            assert!(!is_secret(name, "x"), "{name}");
        }
    }

    #[test]
    fn a_url_with_a_password_is_secret_under_any_name() {
        assert!(is_secret("DATABASE_URL", "postgres://app:hunter2@localhost/db"));
        assert!(!is_secret("REMOTE", "ssh://git@localhost:22/repo"));
    }
}
