//! Which variables and settings hold secrets, and which are known to be harmless.

use std::sync::LazyLock;

use regex::Regex;

/// A name with one of these words in it holds a secret.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "KEY", "KEYS", "PASS", "PASSPHRASE", "PASSCODE", "PW", "PWD", "PAT", "AUTH", "AUTHORIZATION", "COOKIE", "DSN", "WEBHOOK",
    "CREDS", "SALT", "SK", "SSHPASS", "DBPASS", "DBPW", "KEYPASS", "STOREPASS", "MNEMONIC",
];
/// A name with a word that ends in one of these holds a secret too, such as `PGPASSWORD`.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWORDS", "PASSWD", "APIKEY", "CREDENTIAL", "CREDENTIALS", "ACCESSKEY", "ACCOUNTKEY", "SMTPPASS",
    "PRIVATEKEY", "SECRETKEY", "AUTHIDENT",
];
/// A name that ends in one of these words only points at a secret, or describes it.
#[rustfmt::skip]
const POINTERS: &[&str] = &[
    "FILE", "PATH", "DIR", "SOCK", "ID", "PROVIDER", "PROVIDERS", "MODEL", "TYPE", "METHOD", "MODE", "ALGORITHM", "HOST", "PORT",
    "DOMAIN", "ISSUER", "AUDIENCE", "REALM", "NAME", "USER", "USERNAME", "EMAIL", "ENABLED", "TTL", "TIMEOUT", "EXPIRY",
    "EXPIRATION", "LIFETIME", "LENGTH", "PREFIX", "REGION", "SCOPE", "SCOPES", "STORE", "HELPER", "HEADER", "STRATEGY", "SERVER", "SAMESITE",
    "HASHER", "IN", "LIMIT", "EXPIRES", "SECONDS", "MINUTES", "HOURS", "DAYS", "MS", "SIZE", "COUNT", "AGE", "ROUNDS", "VERSION", "FORMAT",
    "BACKEND", "DRIVER", "POLICY", "SOURCE", "GUARD", "ENCODING", "COLUMN", "EVENTS", "REDIRECT", "SITE",
];
/// After one of these words, `KEY` means a key for looking something up, which is no secret.
const KINDS_OF_KEY: &[&str] =
    &["SORT", "CACHE", "PARTITION", "FOREIGN", "PUBLIC", "PUBLISHABLE", "ROUTING", "ROW", "RANGE", "CONFIG"];
/// Password managers keep an open session in these.
const SESSIONS: &[&str] = &["BW_SESSION", "OP_SESSION"];
/// Build tools put these variables into pages that anyone can read.
pub(crate) const PUBLISHED: &[&str] = &["NEXT_PUBLIC_", "EXPO_PUBLIC_", "NUXT_PUBLIC_"];
/// A name that ends in one of these words is that of a user, a database or the like.
const NAMING: &[&str] =
    &["USER", "USERNAME", "LOGIN", "NAME", "DB", "DATABASE", "SCHEMA", "HOST", "HOSTNAME"];
/// With these, a plain address is itself the secret.
const SECRET_ADDRESSES: &[&str] = &["WEBHOOK", "DSN", "SECRET"];

#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "SHLVL", "_", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TEMP", "TMP",
    "HOSTNAME", "MAIL", "EDITOR", "VISUAL", "PAGER", "BROWSER", "MANPATH", "INFOPATH", "DISPLAY", "XAUTHORITY", "CI", "NO_COLOR",
    "FORCE_COLOR", "LS_COLORS", "LSCOLORS", "COLUMNS", "LINES", "PS1", "CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS",
    "RUSTFLAGS", "MAKEFLAGS", "GOPATH", "GOROOT", "GOBIN", "GOFLAGS", "GOPROXY", "GOPRIVATE", "GOCACHE", "GOMODCACHE", "KUBECONFIG",
    "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "DEBIAN_FRONTEND", "NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY",
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "GPG_TTY", "SESSION_MANAGER", "DESKTOP_SESSION",
    "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "USERPROFILE", "USERNAME", "APPDATA",
    "LOCALAPPDATA", "PROGRAMFILES", "PROGRAMDATA", "WINDIR", "OS", "COMMAND_MODE", "ANTHROPIC_MODEL", "ANTHROPIC_VERTEX_PROJECT_ID",
    "ANTHROPIC_FOUNDRY_RESOURCE", "CLOUD_ML_REGION", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "AZURE_OPENAI_ENDPOINT",
];
/// The variables of terminals, desktops and toolchains start with these.
#[rustfmt::skip]
const HARMLESS_PREFIXES: &[&str] = &[
    "CODERD_", "LC_", "XDG_", "TERM", "COLOR", "LESS", "HIST", "TMUX", "ZELLIJ", "KITTY_", "ALACRITTY_", "WEZTERM_", "GHOSTTY_",
    "ITERM_", "KONSOLE_", "VTE_", "WT_", "WSL", "VSCODE_", "STARSHIP_", "ZSH", "WAYLAND_", "DBUS_", "GNOME_", "KDE_", "GTK_",
    "QT_", "GDM", "SYSTEMD_", "XPC_", "__CF", "HOMEBREW_", "NIX_", "RUST", "CARGO_", "NODE_", "NVM_", "NPM_CONFIG_", "PNPM_",
    "VOLTA_", "FNM_", "BUN_", "PYTHON", "PYENV_", "VIRTUAL_ENV", "CONDA_", "MAMBA_", "PIP_", "UV_", "ASDF_", "MISE_", "SDKMAN_",
    "JAVA_HOME", "GEM_", "RBENV_", "GIT_AUTHOR_", "GIT_COMMITTER_", "SSL_CERT_", "LD_LIBRARY_", "PKG_CONFIG_",
];
const HARMLESS_ENDINGS: &[&str] =
    &["_HOME", "_DIR", "_ROOT", "_FILE", "_CA_BUNDLE", "_BASE_URL", "_VERSION", "_ENV"];

/// A name and its value in the common formats of settings: `.env`, INI, TOML, YAML, JSON and Terraform's.
static SETTING: LazyLock<Regex> = LazyLock::new(|| setting(r"[^\n]*"));
/// The same, on a line that has several. There a value without quotes ends at a comma or a brace.
static INLINE_SETTING: LazyLock<Regex> = LazyLock::new(|| setting(r"[^\n,}]*"));
/// The start of such a line, which is a table in braces or a part of one.
static INLINE_TABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^[^=:]*(?:[=:][ \t\[]*)?\{|^[ \t]*"[^"]*"[ \t]*:[^"]*,[ \t]*""#).expect("it is valid")
});

/// A line with a setting whose value starts on a later one.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"^\s*(?:export\s+)?["']?([A-Za-z_][A-Za-z0-9_.-]*)["']?\s*[=:]\s*"#;
    let opening = r#"(?:"""|'''|["'`]|[|>][-+]?|<<-?\w+|\\)\\?\s*$"#;
    Regex::new(&format!("{name}{opening}")).expect("it is valid")
});

/// `rest` matches a value without quotes, after its first character.
fn setting(rest: &str) -> Regex {
    let start = r#"([A-Za-z_][A-Za-z0-9_.-]*)["']?[ \t]*[=:][ \t]*("[^"\n]*"|'[^'\n]*'|[^ \t\n{\[]"#;
    Regex::new(&format!("{start}{rest})")).expect("it is valid")
}

/// A password in a URL, unless it is a port with a path after it; in one whose user is an email address; in one of Go's connection strings; and in one of Oracle's.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"://[^/:@ ]*:([^/ ]+|[0-9]*[^0-9/ ][^ ]*)@",
        r"://[^/:@ ]+@[^/:@ ]+:([^/ ]+)@",
        r"^[^/:@ ]+:([^ ]+)@(?:tcp|unix)\(",
        r"jdbc:oracle:[a-z]+:[^/@ ]+/([^@ ]+)@",
    ];
    Regex::new(&forms.join("|")).expect("it is valid")
});

/// Whether a variable or a setting is secret, judged by its name and by the shape of its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    if is_switch(value) {
        return false;
    }
    let name = in_capitals(name);
    if PUBLISHED.iter().any(|prefix| name.starts_with(prefix)) {
        return false;
    }
    let is_route = value.starts_with('/') && (name.ends_with("URL") || name.ends_with("URI"));
    let is_plain_address = (is_route || (value.starts_with("http") && value.contains("://")))
        && !value.contains(['?', '@'])
        && !SECRET_ADDRESSES.iter().any(|word| name.contains(word));
    // Bundler names a login after its host.
    let is_bundlers =
        name.starts_with("BUNDLE_") && name.contains("__") && value.contains(':') && !value.contains('/');
    (has_secret_name(&name) && !is_plain_address)
        || is_bundlers
        || !passwords_in(value).is_empty()
        || crate::mask::has_token(value)
}

/// A name in capitals, with `_` between the words of one such as `signingKey`.
pub(crate) fn in_capitals(name: &str) -> String {
    let mut capitals = String::new();
    let mut follows_small = false;
    for letter in name.chars() {
        if follows_small && letter.is_ascii_uppercase() {
            capitals.push('_');
        }
        follows_small = letter.is_ascii_lowercase();
        capitals.push(letter.to_ascii_uppercase());
    }
    capitals
}

/// `name` is in capitals.
pub(crate) fn has_secret_name(name: &str) -> bool {
    let words =
        || name.split(['_', '-', '.']).map(|word| word.trim_end_matches(|it: char| it.is_ascii_digit()));
    let is_secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    let points_elsewhere = name == "PWD" || words().next_back().is_some_and(|last| POINTERS.contains(&last));
    let is_for_finding = |(before, word): (&str, &str)| word == "KEY" && KINDS_OF_KEY.contains(&before);
    let secret_words = words().filter(|word| is_secret_word(word)).count();
    let is_secret = secret_words > words().zip(words().skip(1)).filter(|pair| is_for_finding(*pair)).count();
    (is_secret && !points_elsewhere) || SESSIONS.iter().any(|start| name.starts_with(start))
}

pub(crate) fn is_switch(value: &str) -> bool {
    ["", "0", "1", "true", "false", "yes", "no", "on", "off", "null"]
        .iter()
        .any(|it| value.eq_ignore_ascii_case(it))
}

/// Whether a variable is known to hold nothing private, so that it may be written to the disk.
pub fn is_harmless(name: &str, value: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_known = HARMLESS.contains(&upper.as_str())
        || HARMLESS_PREFIXES.iter().any(|prefix| upper.starts_with(prefix))
        || HARMLESS_ENDINGS.iter().any(|ending| upper.ends_with(ending));
    is_switch(value) || (is_known && !is_secret(name, value))
}

/// The passwords inside a value: in a URL, a connection string, a query or a header.
pub(crate) fn passwords_in(value: &str) -> Vec<&str> {
    let mut found = Vec::new();
    if value.contains('@') {
        for login in LOGIN.captures_iter(value) {
            found.extend(login.iter().skip(1).flatten().map(|password| password.as_str()));
        }
    }
    for (name, part) in value.split([';', '&', '?', ' ']).filter_map(|pair| pair.split_once('=')) {
        let name = name.to_ascii_uppercase();
        if (has_secret_name(&name) || name == "PWD" || name == "SIG") && !is_switch(part) {
            found.push(part);
        }
    }
    if value.get(..14).is_some_and(|start| start.eq_ignore_ascii_case("authorization:"))
        || value.starts_with("Bearer ")
    {
        found.extend(value.rsplit(' ').next());
    }
    found.retain(|password| !password.is_empty() && !is_variable(password));
    found
}

/// Whether a value stands for one that a shell would fill in.
fn is_variable(value: &str) -> bool {
    let Some(name) = value.strip_prefix('$') else { return false };
    let mut letters = name.trim_end_matches(['"', '\'']).chars();
    name.starts_with(['{', '(']) || letters.all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// The settings in a file's text. Unlike a loader, it expands nothing and gets past a broken line.
pub fn settings_in(text: &str) -> Vec<(&str, &str)> {
    let mut settings = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        // Yarn 1 has no sign between a name and its value.
        if let Some((name, value)) = line.strip_prefix('"').and_then(|rest| rest.split_once("\" \"")) {
            settings
                .push((name.rsplit(':').next().unwrap_or_default(), value.trim_end().trim_end_matches('"')));
            continue;
        }
        if let Some(found) = OPENING.captures(line) {
            let (_, [name]) = found.extract();
            let first_line = lines.clone().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
            settings.push((name, first_line.trim_end_matches(['"', '\'', '`', '\\'])));
            continue;
        }
        // In an `.npmrc`, the registry that a setting is for comes before its name.
        let line = line.strip_prefix("//").and_then(|rest| rest.split_once(":_")).map_or(line, |it| it.1);
        let is_inline = line.contains(',') && INLINE_TABLE.is_match(line);
        for found in (if is_inline { &INLINE_SETTING } else { &SETTING }).captures_iter(line) {
            let (_, [name, value]) = found.extract();
            let is_quoted = value.len() > 1 && value.starts_with(['"', '\'']) && value.ends_with(['"', '\'']);
            let value = if is_quoted { value } else { value.split(" #").next().unwrap_or_default().trim() };
            let value = value.trim_matches(['"', '\'', '`']);
            // In `${NAME:-value}`, the value serves unless the variable is set.
            let fallback = value.strip_prefix("${").and_then(|it| it.strip_suffix('}')?.split_once(":-"));
            settings.push((name, fallback.map_or(value, |(_, value)| value)));
        }
    }
    settings
}

/// The secret values in a file's text. One that is also the name of a user or a database there is no secret, nor is a short word
/// that any other setting has.
pub fn secrets_in(text: &str) -> Vec<String> {
    let (secret, plain): (Vec<_>, Vec<_>) =
        settings_in(text).into_iter().partition(|(name, value)| is_secret(name, value));
    let is_name = |value: &str| {
        let is_word = value.len() < 12 && value.bytes().all(|it| it.is_ascii_lowercase());
        let names = |name: &str| {
            NAMING.contains(&in_capitals(name).rsplit(['_', '-', '.']).next().unwrap_or_default())
        };
        plain.iter().any(|(name, other)| *other == value && !looks_random(value) && (is_word || names(name)))
    };
    let is_kept = |value: &&str| !value.starts_with("${") && !is_name(value);
    secret.into_iter().map(|(_, value)| value).filter(is_kept).map(str::to_owned).collect()
}

/// The words in a file's text that look as if a machine had drawn them, wherever they stand. Such a word may be a secret or an id.
pub fn random_values_in(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !PUBLISHED.iter().any(|prefix| line.starts_with(prefix)));
    let words =
        lines.flat_map(|line| line.split(|it: char| !it.is_ascii_alphanumeric() && !"+/_-".contains(it)));
    words.filter(|word| looks_random(word)).map(str::to_owned).collect()
}

fn looks_random(value: &str) -> bool {
    let is_long_hex = value.bytes().filter(u8::is_ascii_hexdigit).count() >= 32
        && value.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    // The names in a path may be long, and have a version in them.
    let least = if value.starts_with('/') { 20 } else { 12 };
    let mut runs = value.split(|it: char| !it.is_ascii_alphanumeric());
    let is_mixed = |run: &str| {
        run.len() >= least
            && run.contains(|it: char| it.is_ascii_digit())
            && run.contains(char::is_alphabetic)
    };
    is_long_hex || (value.len() >= 20 && runs.any(is_mixed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_about_logging_in_are_no_secrets() {
        let text = "AUTH_SOURCE=database\nTOKEN_URL=/token\nAUTH_REDIRECT=/dashboard\nAUTH_GUARD=sanctum
            COOKIE_SAME_SITE=strict\nTOKEN_ENCODING=cl100k_base\nKEY_COLUMN=singular\nWEBHOOK_EVENTS=message
            API_KEY=/starts+so\nWEBHOOK_URL=/hooks/abc123\nAUTH_SOURCE=ldap://me:word@host";
        assert_eq!(secrets_in(text), ["/starts+so", "/hooks/abc123", "ldap://me:word@host"]);
    }

    #[test]
    fn secrets_are_found_in_each_format_that_people_keep_them_in() {
        for (text, expected) in [
            ("PASSWORD=\"abc #def\" # mine\r\nexport TOKEN=ghi # note\nPORT=1", &["abc #def", "ghi"][..]),
            ("registry=http://r.test/\n//r.test:81/npm/:_authToken=abc\n//r.test/:_password=${X}", &["abc"]),
            (r#"{"installed": {"client_id": "me", "client_secret": "abc"}}"#, &["abc"]),
            (r#"{"port": 5432, "ssl": true, "password": "abc"}"#, &["abc"]),
            ("  \"port\": 1, \"token\": \"abc\",\ndb = { port = 1, password = 'def' }", &["abc", "def"]),
            ("db: {port: 1, password: abc}\nPASSWORD=d,e{f}", &["abc", "d,e{f}"]),
            ("db_password = \"abc\"\nregion = \"north\"", &["abc"]),
            ("npmAuthToken: abc\nnpmAlwaysAuth: true", &["abc"]),
            (
                "\"//r.test/:_authToken\" \"abc\"\nBUNDLE_GEMS__TEST: \"me:def\"\nsigningKey=ghi",
                &["abc", "me:def", "ghi"],
            ),
            (
                "AUTH_HEADER=Authorization\nSORT_KEY=created_at\nTOKEN_LIMIT=4096\nGIT_CONFIG_KEY_0=safe.directory",
                &[],
            ),
            ("DB_USER=shop\nDB_PW=shop\nAUTH_URL=http://localhost:3000", &[]),
            ("POSTGRES_DB=shop_2\nDB_PW=shop_2\nSERVICE=queue\nQUEUE_PW=queue", &[]),
            (
                "A_KEY=`\nabc`\nB_KEY=\"\"\"\n\ndef\nC_KEY=\"\\\nghi\nd_key: |\n  jkl",
                &["abc", "def", "ghi", "jkl"],
            ),
            ("A_KEY=${A_KEY:-abc}\nB_KEY=${B_KEY:-}\nC_KEY=`def`\nD_KEY=\"\"\nghi", &["abc", "def"]),
            ("DB_PASSWORD=Hunter-2\nMYSQL_ROOT=Hunter-2", &["Hunter-2"]),
            ("API_KEY=4fJq81LmZx07TbWc93Kd\nAPI_USER=4fJq81LmZx07TbWc93Kd", &["4fJq81LmZx07TbWc93Kd"]),
            ("SIGNING_KEY=\"\r\n  abc\r\ndef\"\r\nTOKEN='\nghi'", &["abc", "ghi"]),
        ] {
            assert_eq!(secrets_in(text), expected, "{text}");
        }
    }

    #[test]
    fn a_drawn_value_is_told_from_a_name_or_a_path() {
        const DRAWN: &[&str] =
            &["4fJq81LmZx07TbWc93Kd", "x9/Qm+Zr7Lk2PwA81bTc4w", "0f8fad5b-d9cb-469f-a165-70867728950e"];
        let plain = [
            "Meta-Llama-3-8B-Instruct",
            "/var/lib/postgresql15data/main",
            "https://a1b2c3d4e5f6g7.example.test",
            "claude-sonnet-4-5-20250929",
            "a_rather_long_name_for_a_queue",
        ];
        let text: String = DRAWN.iter().chain(&plain).map(|value| format!("THING={value}\n")).collect();
        assert_eq!(random_values_in(&(text + "NEXT_PUBLIC_MAP=4fJq81LmZx07TbWc93Kd")), DRAWN);
        for form in
            ["A=sk.@.x", "A=7123:@", "A=abc8Q~@", "A=https://h.test/v2/@", "A=@,b", "A=${B:-@}", "# @"]
        {
            let found = random_values_in(&form.replace('@', DRAWN[0]));
            assert!(found.len() == 1 && found[0].ends_with(DRAWN[0]), "{form}");
        }
    }

    #[test]
    fn secrets_are_known_by_name() {
        for name in [
            "ANTHROPIC_API_KEY",
            "GH_TOKEN",
            "PGPASSWORD",
            "MYSQL_PWD",
            "DB_PW",
            "npm_config__authToken",
            "SSHPASS",
            "DB_PASS2",
            "jwtKey",
            "OP_SESSION_me",
        ] {
            assert!(is_secret(name, "x"), "{name}");
        }
        for name in
            ["PATH", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_NAME", "TOKEN_FILE", "AUTH_PROVIDER"]
        {
            assert!(!is_secret(name, "x"), "{name}");
        }
    }

    #[test]
    fn a_value_with_a_password_in_it_is_secret_under_any_name() {
        for value in [
            "postgres://app:hunter2@localhost/db",
            "Server=a;Pwd=b",
            "root:pw@tcp(db)/app",
            "jdbc:oracle:thin:scott/pw@db",
            "postgres://app:a/b@db/app",
            "postgres://app:$a-b@db/app",
            "smtp://me@corp.test:pw@mail.test:587",
            "AccountName=a;AccountKey=b==",
            "https://h/?sig=b",
        ] {
            assert!(is_secret("STORE_AT", value), "{value}");
        }
        assert!(is_secret("SLACK_WEBHOOK_URL", "https://hooks.test/T0/B0/x"));
        for (name, value) in [
            ("REMOTE", "ssh://git@localhost:22/repo"),
            ("AUTH_URL", "http://localhost:3000"),
            ("USE_AUTH", "true"),
            ("STORE_AT", "postgres://app:$DB_PW@db/app"),
            ("SOURCE", "git+ssh://git@host.test:org/repo@v1"),
            ("PACKAGE", "http://registry.test:4873/@scope/name"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn an_unknown_variable_is_not_taken_for_harmless() {
        assert!(
            is_harmless("LC_ALL", "C")
                && is_harmless("ANYTHING", "1")
                && is_harmless("https_proxy", "http://p:1")
        );
        assert!(!is_harmless("STRIPE", "abc") && !is_harmless("https_proxy", "http://me:pw@p:1"));
    }
}
