//! What makes two checkouts one project.

use std::path::{Path, PathBuf};

/// Its `origin`, as `host/path` however that is reached. With none, its own path. Blocks.
pub fn project_key(root: &str) -> String {
    let read = |path: PathBuf| {
        path.is_file().then(|| std::fs::read_to_string(path).ok()).flatten().unwrap_or_default()
    };
    // In a worktree or a submodule, `.git` is a file that names the folder.
    let own = Path::new(root)
        .join(read(Path::new(root).join(".git")).strip_prefix("gitdir:").map_or(".git", str::trim));
    let config = read(own.join(read(own.join("commondir")).trim()).join("config"));
    origin(&config).unwrap_or_else(|| root.to_owned())
}

fn origin(config: &str) -> Option<String> {
    let section = config.lines().map(str::trim).skip_while(|it| *it != r#"[remote "origin"]"#).skip(1);
    let url = section
        .take_while(|it| !it.starts_with('['))
        .find_map(|it| it.strip_prefix("url")?.trim_start().strip_prefix('='))?
        .trim();
    let (authority, path) = url
        .split_once("://")
        .map_or_else(|| url.split_once(':'), |(_, rest)| rest.split_once('/'))
        .unwrap_or(("", url));
    let host = authority.rsplit('@').next()?.split(':').next()?.to_lowercase();
    Some(format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_way_to_a_repository_gives_one_key_with_no_password() {
        for url in [
            "git@Example.com:a/b.git",
            "https://me:hunter2@example.com/a/b/",
            "ssh://git@example.com:22/a/b.git",
        ] {
            let config = format!("[remote \"fork\"]\n\turl = x\n[remote \"origin\"]\n\turl = {url}\n");
            assert_eq!(super::origin(&config).unwrap(), "example.com/a/b");
        }
        assert_eq!(super::origin("[remote \"origin\"]\n[other]\nurl = x"), None);
    }
}
