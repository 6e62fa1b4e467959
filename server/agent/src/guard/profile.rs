//! From policy, and the files as they are now, to what the sandbox enforces for the next command.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::{Rule, RuleKind};
use coderd_exec::{Backend, Caches, Entry, Profile, os};
use coderd_policy::{HOME_CONTROLS, PROJECT_CONTROLS};
use coderd_protocol::event::Mode;
use coderd_tools::Sandbox;

use super::survey::{MAX_FOLDERS, Survey};
use super::{Guard, git};

/// Each is a mount, and bubblewrap's time to start grows with their square.
const MAX_HIDDEN: usize = 300;
const MAX_MATCHES: usize = 300;
const MAX_REMARKS: usize = 5;

/// The sandbox for the next command, and what it leaves open.
pub(super) struct Drawn {
    pub(super) sandbox: Sandbox,
    pub(super) hides_credentials: bool,
    /// Where the search for credential files fell short.
    pub(super) gap: Option<String>,
}

/// An absolute pattern as the path that it starts with, and the rest.
pub(super) fn split_pattern(pattern: &str) -> (PathBuf, String) {
    let unescaped = |part: &str| {
        ["[", "]", "*", "?"].iter().fold(part.to_owned(), |part, it| part.replace(&format!("[{it}]"), it))
    };
    let is_fixed = |part: &&str| glob::Pattern::escape(&unescaped(part)) == *part;
    let fixed: Vec<_> = pattern.split('/').take_while(is_fixed).collect();
    let rest: String = pattern.split('/').skip(fixed.len()).flat_map(|part| ["/", part]).collect();
    (Path::new("/").join(unescaped(&fixed.join("/"))), rest)
}

/// What a path leads to. If it can't be examined, that is the nearest folder that can.
fn target(path: &Path) -> Option<Entry> {
    // Most are absent, which takes one call to learn rather than one for each folder above.
    match path.metadata().and_then(|_| path.canonicalize()) {
        Ok(real) => Entry::at(&real).filter(|_| !real.starts_with("/dev") && !real.starts_with("/proc")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => target(path.parent()?),
        Err(_) => None,
    }
}

fn tidy(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries.dedup_by(|later, earlier| later.path == earlier.path);
    entries
}

impl Guard {
    /// The paths that some patterns name now. Those with a wildcard in the workspace are the survey's to find.
    fn expand<'p>(&self, patterns: impl Iterator<Item = &'p str>) -> Vec<PathBuf> {
        let layout = &self.policy.layout;
        let expand = |pattern: &str| match (layout.anchor(pattern), split_pattern(&layout.anchor(pattern))) {
            (_, (path, rest)) if rest.is_empty() => vec![path],
            (_, (path, _)) if layout.roots.iter().any(|root| path.starts_with(root)) => Vec::new(),
            (pattern, _) => glob::glob(&pattern).into_iter().flatten().flatten().take(MAX_MATCHES).collect(),
        };
        patterns.flat_map(expand).collect()
    }

    fn denied(&self, kind: RuleKind) -> Vec<PathBuf> {
        let rules = self.policy.layers.iter().flat_map(|layer| &layer.deny);
        self.expand(rules.filter(|rule| rule.kind == kind).map(|rule| rule.pattern.as_str()))
    }

    /// Undoes or reports what a command has done that no mount could prevent. Blocks.
    pub(crate) fn after_command(&self) -> Vec<String> {
        let removed = self.policy.layout.roots.iter().filter(|root| git::remove_redirection(root)).count();
        let removal = "The sandbox removed .git/commondir, which would change what git runs outside it.";
        let mut remarks: Vec<_> = (removed > 0).then(|| removal.to_owned()).into_iter().collect();
        if let Some(survey) = &mut *self.survey.lock() {
            let (hidden, protected) = (survey.hidden.clone(), survey.protected.clone());
            survey.update(&self.policy);
            let hidden = survey
                .hidden
                .difference(&hidden)
                .map(|path| (path, "is hidden from you now, as a credential or by a rule"));
            let protected = survey.protected.difference(&protected).filter(|path| !path.ends_with(".git"));
            let news = hidden.chain(
                protected.map(|path| (path, "is new, in a place that you may not write. Tell the user")),
            );
            remarks.extend(news.take(MAX_REMARKS).map(|(path, news)| format!("{} {news}.", path.display())));
        }
        remarks
    }

    /// `env` is the client's. Blocks.
    pub(super) fn draw(
        &self,
        backend: Backend,
        mode: Mode,
        env: &BTreeMap<String, String>,
    ) -> io::Result<Drawn> {
        let (policy, layout, limits) = (&*self.policy, &self.policy.layout, &self.settings.sandbox);
        if let Backend::Launched(_) = backend {
            let profile =
                Arc::new(Profile::bare(backend, layout.temp.clone(), self.charge.folder.join("launcher")));
            let sandbox = Sandbox { profile, env: BTreeMap::new(), git: Vec::new() };
            return Ok(Drawn { sandbox, hides_credentials: false, gap: None });
        }
        let mut survey = self.survey.lock();
        survey.iter_mut().for_each(|survey| survey.update(policy));
        let survey = survey.get_or_insert_with(|| Survey::new(policy));
        fn patterns(rules: &[Rule]) -> impl Iterator<Item = &str> {
            rules.iter().map(|rule| rule.pattern.as_str())
        }
        let exact = |paths: Vec<PathBuf>| {
            tidy(
                paths
                    .iter()
                    .filter(|path| !policy.hides(path, true))
                    .filter_map(|path| Entry::at(path))
                    .collect(),
            )
        };
        let workspace = &layout.roots[0];
        // In a worktree of ours git may write what a commit on its own branch needs, and nothing else.
        let worktree = self.charge.worktree.as_ref().map(|it| (Path::new(&it.repository), &it.branch));
        let opened = worktree
            .map(|(repository, branch)| coderd_workspace::worktree::writable(repository, workspace, branch));
        opened.iter().for_each(coderd_workspace::worktree::prepare);
        let elsewhere =
            opened.as_ref().map_or_else(|| git::folder_elsewhere(workspace), |[own, ..]| Some(own.clone()));
        let places: Vec<_> = layout
            .roots
            .iter()
            .cloned()
            .chain(elsewhere.clone())
            .chain(opened.into_iter().flatten().skip(1))
            .chain(self.expand(patterns(&policy.allow_write)))
            .collect();
        let may_write = self.may_write(mode);

        let mut profile = Profile::bare(backend, layout.temp.clone(), self.charge.folder.join("stand-ins"));
        let has_own_programs = profile.backend.launcher().is_some();
        profile.caches =
            (!has_own_programs).then(|| Caches::find(self.caches.clone(), workspace, &layout.home, env));
        (profile.max_processes, profile.max_memory) =
            (limits.max_processes, limits.max_memory.map(u32::from));
        profile.max_temp = limits.max_temp;
        profile.ports = policy.allowed(RuleKind::Port).filter_map(|port| port.parse().ok()).collect();
        let is_ours = |socket: &Entry| {
            policy.layout.own.iter().any(|own| socket.path.starts_with(own))
                || socket.path.ends_with("coderd.sock")
        };
        let sockets = self.expand(policy.allowed(RuleKind::Socket));
        let socket = |path: &PathBuf| {
            if layout.roots.iter().any(|root| path.starts_with(root)) {
                Entry::at(path)
            } else {
                target(path)
            }
        };
        profile.sockets =
            sockets.iter().filter_map(socket).filter(|socket| !socket.is_dir && !is_ours(socket)).collect();

        let holes = self.expand(patterns(&policy.allow_read).chain(policy.allowed(RuleKind::Credential)));
        profile.readable = exact(
            [
                holes,
                places.clone(),
                if has_own_programs { Vec::new() } else { tool_folders(&layout.home, env) },
                Vec::from_iter(worktree.map(|it| it.0.to_owned())),
            ]
            .concat(),
        );
        if may_write {
            profile.writable =
                exact(places.iter().filter(|place| !policy.protects(place)).cloned().collect());
            let mut controls =
                [self.denied(RuleKind::Write), survey.protected.iter().cloned().collect()].concat();
            let repositories = layout
                .roots
                .iter()
                .map(|root| root.join(".git"))
                .chain(survey.repositories.iter().cloned())
                .chain(elsewhere);
            repositories
                .collect::<std::collections::BTreeSet<_>>()
                .iter()
                .for_each(|git| git::controls(git, &mut controls));
            controls.extend(
                layout.roots.iter().flat_map(|root| PROJECT_CONTROLS.iter().map(|name| root.join(name))),
            );
            if layout.roots.iter().any(|root| layout.home.starts_with(root)) {
                controls.extend(HOME_CONTROLS.iter().map(|name| layout.home.join(name)));
            }
            profile.protected = tidy(controls.iter().filter_map(|path| target(path)).collect());
            // Otherwise a command could write the user's settings, by being the first to.
            for own in layout
                .own
                .iter()
                .filter(|own| places.iter().any(|place| own.starts_with(place)) && !own.exists())
            {
                os::private_dir(&own.with_file_name("")).and_then(|()| os::private_options().open(own))?;
            }
        }

        let sealed = layout
            .own
            .iter()
            .chain(&layout.credentials)
            .filter(|path| path.symlink_metadata().is_ok() && policy.hides(path, true));
        profile.sealed = tidy(sealed.filter_map(|path| target(path)).collect());
        let denied = self.denied(RuleKind::Read).into_iter().filter(|path| policy.hides(path, true));
        let mut found: Vec<_> = survey.hidden.iter().filter_map(|path| target(path)).collect();
        // The oldest first, so that a command can't crowd a file out with new ones.
        found.sort_by_key(|entry| (!entry.path.to_string_lossy().contains(".env"), entry.born));
        let gap = match found.len() {
            count if count > MAX_HIDDEN => {
                Some(format!("only {MAX_HIDDEN} of the workspace's {count} credential files are hidden"))
            }
            _ => (!survey.is_whole).then(|| {
                format!("only {MAX_FOLDERS} folders of the workspace were searched for credential files")
            }),
        };
        profile.hidden =
            tidy(found.into_iter().take(MAX_HIDDEN).chain(denied.filter_map(|path| target(&path))).collect());
        profile.hidden.retain(|entry| !profile.sealed.iter().any(|sealed| sealed.path == entry.path));
        let in_workspace = |entry: &Entry| layout.roots.iter().any(|root| entry.path.starts_with(root));
        let can_hide = !(matches!(profile.backend, Backend::Landlock(_)) && may_write);
        let hides_credentials = gap.is_none() && (can_hide || !profile.hidden.iter().any(in_workspace));

        let upkeep = [("gc.auto", "0"), ("maintenance.auto", "false")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut git: Vec<_> = upkeep.into_iter().filter(|_| worktree.is_some()).collect();
        let overlooked: Vec<_> =
            profile.hidden.iter_mut().filter(|entry| can_hide && entry.path.starts_with(workspace)).collect();
        if !overlooked.is_empty() && workspace.join(".git").exists() {
            let sized = |entry: &'_ mut Entry| {
                entry.size =
                    entry.path.metadata().ok().filter(|_| !entry.is_dir).map(|metadata| metadata.len());
                entry.path.clone()
            };
            let (paths, folder) =
                (overlooked.into_iter().map(sized).collect::<Vec<_>>(), self.charge.folder.join("git"));
            git.push(git::overlook(&paths, workspace, &folder, env)?);
            profile.readable.extend(Entry::at(&folder));
        }
        let is_withheld = |name: &&String| {
            limits.deny_env.iter().any(|it| glob::Pattern::new(it).map_or(it == *name, |it| it.matches(name)))
        };
        let mut env: BTreeMap<_, _> =
            env.keys().filter(is_withheld).map(|name| (name.clone(), None)).collect();
        if let Some(caches) = profile.caches.as_ref().filter(|_| !may_write) {
            env.insert(
                "CARGO_TARGET_DIR".to_owned(),
                caches.writable().join("target").to_str().map(str::to_owned),
            );
        }
        Ok(Drawn { sandbox: Sandbox { profile: Arc::new(profile), env, git }, hides_credentials, gap })
    }
}

/// The home and the programs of a client that keeps them where the sandbox has a folder of its own.
fn tool_folders(home: &Path, env: &BTreeMap<String, String>) -> Vec<PathBuf> {
    let depth = |path: &Path| {
        ["/tmp", "/var/tmp"]
            .iter()
            .find_map(|top| Some(path.strip_prefix(top).ok()?.iter().count()))
            .unwrap_or(0)
    };
    let programs = std::env::split_paths(env.get("PATH").map_or("", String::as_str));
    let installed = programs.map(|folder| {
        if folder.ends_with("bin") && depth(&folder) > 1 { folder.with_file_name("") } else { folder }
    });
    installed
        .chain([home.to_owned()])
        .filter(|folder| depth(folder) > 0)
        .map(|folder| folder.components().collect())
        .collect()
}
