//! The names of files that hold credentials.

const TEMPLATES: &[&str] = &["example", "sample", "template", "dist", "defaults", "tpl"];
const KEY_NAMES: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
#[rustfmt::skip]
const SETTINGS_NAMES: &[&str] = &[
    ".envrc", ".flaskenv", ".secrets", ".dev.vars", ".netrc", ".pgpass", ".git-credentials", ".pypirc", ".s3cfg", ".vault_pass", ".vault-token",
];
/// Names in two parts. A copy may be marked between them, as in `credentials (1).json`.
#[rustfmt::skip]
const SETTINGS_DOCUMENTS: &[(&str, &str)] = &[
    ("credentials", ".json"), ("secrets", ".json"), ("secrets", ".toml"), ("secrets", ".yml"), ("secrets", ".yaml"),
    ("service-account", ".json"), ("serviceaccountkey", ".json"), ("local.settings", ".json"),
];
const SETTINGS_PREFIXES: &[&str] =
    &[".env.", ".env-", ".env_", ".env~", ".env ", ".envrc.", ".dev.vars.", "client_secret_"];
const SETTINGS_ENDINGS: &[&str] =
    &[".env", ".tfstate", ".tfvars", ".tfvars.json", "-credentials.json", "_credentials.json"];
const KEY_EXTENSIONS: &[&str] = &["key", "p12", "pfx", "jks", "keystore", "ppk"];
/// Words in the name of a `.pem` file that holds only certificates.
const PUBLIC: &[&str] = &["cert", "crt", "chain", "bundle", "pub", "crl", "root", "ca.", "ca-", "ca_"];

/// Builds need this file, so it is judged by its contents. Nothing needs a copy of it.
const NPMRC: &str = ".npmrc";

/// Editors and people mark a draft or an old version by adding any run of these words and characters to a name. Some editors also
/// put a `#` or a `.` before it.
const COPY_WORDS: &[&str] =
    &["bak", "backup", "old", "orig", "save", "copy", "tmp", "swp", "swo", "swn", "un", "kate", "jb"];
const COPY_CHARACTERS: &str = "0123456789 ._~#()-";
/// The marks of the drafts that appear while a file is saved, as git's wildcards.
const DRAFT_ENDINGS: &[&str] = &["~", ".tmp", ".bak", "___jb_*"];

/// Whether a file of this name holds credentials, wherever it is.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_template = || name.split(['.', '-', '_', '~', '#', ' ']).any(|word| TEMPLATES.contains(&word));
    let is_named = names_settings(&name)
        || names_key(&name)
        || originals(&name).any(|name| name == NPMRC || names_settings(name) || names_key(name));
    is_named && !is_template()
}

/// Whether a name in lower case is that of a private key, or of a copy of one.
pub fn is_key_name(name: &str) -> bool {
    names_key(name) || originals(name).any(names_key)
}

/// The names of the files that one may be a copy of.
fn originals(name: &str) -> impl Iterator<Item = &str> {
    with_marks_removed(name).skip(1).flat_map(|it| [Some(it), it.strip_prefix(['#', '.'])]).flatten()
}

/// A name, and what is left of it as one mark of a copy after another is taken from its end.
fn with_marks_removed(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        let without_character = name.strip_suffix(|it| COPY_CHARACTERS.contains(it));
        without_character.or_else(|| COPY_WORDS.iter().find_map(|word| name.strip_suffix(word)))
    })
}

fn names_settings(name: &str) -> bool {
    let is_document = |(stem, extension): &(&str, &str)| {
        name.starts_with(stem)
            && name.strip_suffix(extension).is_some_and(|rest| with_marks_removed(rest).any(|it| it == *stem))
    };
    SETTINGS_NAMES.contains(&name)
        || SETTINGS_DOCUMENTS.iter().any(is_document)
        || (SETTINGS_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && (name.starts_with('.') || name.ends_with(".json")))
        || (name.contains(".tfstate.") && name.ends_with(".backup"))
        || SETTINGS_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn names_key(name: &str) -> bool {
    match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "pem" => {
            name.contains("key") && !name.contains("pub") || !PUBLIC.iter().any(|word| name.contains(word))
        }
        extension => KEY_NAMES.contains(&name) || KEY_EXTENSIONS.contains(&extension),
    }
}

/// Rules with which git ignores nearly all such files, and no others.
pub fn credential_ignore_rules() -> Vec<String> {
    let with_copies = |rule: String| {
        let copies = DRAFT_ENDINGS.iter().map(|ending| format!("{rule}{ending}"));
        copies.chain([format!("\\#{rule}#"), rule.clone()]).collect::<Vec<_>>()
    };
    let mut rules = with_copies("*.pem".to_owned());
    rules.extend(PUBLIC.iter().map(|word| format!("!*{word}*")));
    let names = SETTINGS_NAMES.iter().chain(KEY_NAMES).map(|name| (*name).to_owned());
    let documents = SETTINGS_DOCUMENTS.iter().map(|(stem, extension)| format!("{stem}{extension}"));
    let endings = SETTINGS_ENDINGS.iter().map(|ending| format!("*{ending}"));
    let extensions = KEY_EXTENSIONS.iter().map(|extension| format!("*.{extension}"));
    rules.extend(names.chain(documents).chain(endings).chain(extensions).flat_map(with_copies));
    for prefix in SETTINGS_PREFIXES.iter().filter(|it| it.starts_with('.')) {
        rules.extend([format!("{prefix}*"), format!("\\#{prefix}*#")]);
    }
    rules.extend(TEMPLATES.iter().map(|word| format!("!*{word}*")));
    rules.push("!*/".to_owned());
    rules
}

/// The same as [`is_credential_name`], for a sandbox that takes only regular expressions. A path is a credential's if it matches
/// the first of some pair, and none of that pair's others.
pub fn credential_patterns() -> Vec<(String, Vec<String>)> {
    let named = |start: &str, words: &[&str], end: &str| format!("{start}{}{end}", any_of(words));
    let containing = |words: &[&str]| named("/[^/]*", words, "[^/]*$");
    let (dotted, for_json): (Vec<_>, Vec<_>) = SETTINGS_PREFIXES.iter().partition(|it| it.starts_with('.'));
    let pem = format!("[^/]*{}", any_of(&[".pem"]));
    let mark = format!("([{COPY_CHARACTERS}]|{})", any_of(COPY_WORDS));
    let mut names = vec![
        (any_of(&[SETTINGS_NAMES, KEY_NAMES].concat()), None),
        (named("", &dotted, "[^/]*"), None),
        (named("", &for_json, &format!("[^/]*{}", any_of(&[".json"]))), None),
        (named("[^/]*", &[".tfstate"], &format!("([.][^/]*)?{}", any_of(&[".backup"]))), None),
        (named("[^/]*", SETTINGS_ENDINGS, ""), None),
        (named("[^/]*[.]", KEY_EXTENSIONS, ""), None),
        (named("[^/]*", &["key"], &pem), Some(containing(&["pub"]))),
        (pem, Some(containing(PUBLIC))),
    ];
    for (stem, extension) in SETTINGS_DOCUMENTS {
        names.push((format!("{}{mark}*{}", any_of(&[stem]), any_of(&[extension])), None));
    }
    let template = named("/([^/]*[._~# -])?", TEMPLATES, "([._~# -][^/]*)?$");
    let copy_of = |name: &str| format!("/[#.]?{name}{mark}+$");
    let mut patterns = vec![(copy_of(&any_of(&[NPMRC])), Vec::new())];
    for (name, unless) in names {
        let unless: Vec<String> = unless.into_iter().chain([template.clone()]).collect();
        patterns.push((format!("/{name}$"), unless.clone()));
        patterns.push((copy_of(&name), unless));
    }
    patterns
}

/// A regular expression, in the same syntax, for the paths at or under those that an absolute glob names in either case.
pub fn glob_as_regex(glob: &str) -> String {
    let mut regex = "^".to_owned();
    let mut rest = glob;
    while let Some(first) = rest.chars().next() {
        let class_end = rest.match_indices(']').map(|(at, _)| at).find(|at| *at > 1).filter(|_| first == '[');
        let (piece, length) = match first {
            '*' if rest.starts_with("**/") => ("(.*/)?".to_owned(), 3),
            '*' => ("[^/]*".to_owned(), 1),
            '?' => ("[^/]".to_owned(), 1),
            // A class is taken for any one character.
            _ if let Some(end) = class_end => ("[^/]".to_owned(), end + 1),
            _ => (in_either_case(first), first.len_utf8()),
        };
        regex += &piece;
        rest = rest.split_at(length).1;
    }
    regex + "(/|$)"
}

/// A pattern for any of some words.
fn any_of(words: &[&str]) -> String {
    let words: Vec<String> = words.iter().map(|word| word.chars().map(in_either_case).collect()).collect();
    format!("({})", words.join("|"))
}

/// A pattern for one character. It has no backslash or quote, whose meaning in a sandbox's policy is unsure.
fn in_either_case(character: char) -> String {
    match character {
        'a'..='z' | 'A'..='Z' => {
            format!("[{}{}]", character.to_ascii_lowercase(), character.to_ascii_uppercase())
        }
        '"' | '\\' | '^' | '[' | ']' => "[^/]".to_owned(),
        '.' | '$' | '(' | ')' | '{' | '}' | '+' | '|' => format!("[{character}]"),
        _ => character.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn a_glob_names_the_same_paths_as_a_regular_expression() {
        let regex = Regex::new(&glob_as_regex("/w (é)/[[]a[]]/**/.env.t*")).unwrap();
        let paths = ["[a]/.env.test", "[a]/b/.ENV.T/c", "[a]/xenv.test", "[a]/b.env.test", "a/.env.test"];
        assert_eq!(
            paths.map(|path| regex.is_match(&format!("/w (é)/{path}"))),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn a_draft_or_an_old_version_counts_as_its_original_does() {
        let copies = "tls.key~|tls.key___jb_tmp___|#.env#|.id_rsa.swp|secrets.toml.bak|key.pem.old|.env copy|.env (1)|.npmrc~|\
            terraform.tfvars.backup|.tls.key.un~|tls.key.~1~|id_ed25519.bak2|.secrets.toml.kate-swp|credentials (1).json|a.p12.1";
        for name in copies.split('|') {
            assert!(is_credential_name(name), "{name}");
        }
        let others = ".env.example~|#.env.sample#|.env.example copy|cert.pem.bak|key.rs~|notes.tmp|#|.npmrc|env.py.bak|a.key.ts|\
            secrets-schema.json|id_rsa.pub.bak";
        for name in others.split('|') {
            assert!(!is_credential_name(name), "{name}");
        }
    }

    #[test]
    fn the_patterns_pick_out_the_same_names() {
        let compile = |pattern: &String| Regex::new(pattern).unwrap();
        let patterns: Vec<(Regex, Vec<Regex>)> = credential_patterns()
            .iter()
            .map(|(it, unless)| (compile(it), unless.iter().map(compile).collect()))
            .collect();
        #[rustfmt::skip]
        let others = [
            "", "a", "Key", "key-pub", ".", "-", ".PEM", ".key", ".json", ".backup", ".example", "sample", "#", "~", ".pem.swp",
            ".example~", " (1).json", " copy",
        ];
        let stems = [NPMRC, "secrets", "credentials.json"];
        let words = [
            &stems,
            SETTINGS_NAMES,
            SETTINGS_PREFIXES,
            SETTINGS_ENDINGS,
            KEY_NAMES,
            KEY_EXTENSIONS,
            PUBLIC,
            &others,
        ]
        .concat();
        let mut counts = [0, 0];
        for word in words {
            for name in others.iter().flat_map(|before| others.map(|after| format!("{before}{word}{after}")))
            {
                let path = format!("/example/.env.d/{name}");
                let is_picked = patterns
                    .iter()
                    .any(|(it, unless)| it.is_match(&path) && !unless.iter().any(|it| it.is_match(&path)));
                assert_eq!(is_picked, is_credential_name(&name), "{name}");
                counts[usize::from(is_picked)] += 1;
            }
        }
        let longest = credential_patterns().iter().map(|(pattern, _)| pattern.len()).max();
        assert!(
            longest < Some(1000),
            "a sandbox's policy may have no room for {longest:?} bytes in a string"
        );
        assert!(counts.iter().all(|count| *count > 1000), "{counts:?}");
    }
}
