//! From policy, and the files as they are now, to what the sandbox enforces for the next command.

mod for_git;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use coderd_config::{Rule, RuleKind, matches_any, registries};
use coderd_exec::{Entry, Guarded, Login, Profile, SandboxBackend, os};
use coderd_policy::{HOME_CONTROLS, PROJECT_CONTROLS};
use coderd_protocol::event::{Mode, SandboxKind};

use coderd_tools::Sandbox;

use crate::credential_scan::{CredentialScan, MAX_FOLDERS};

use crate::config::SessionConfig;
use crate::files::split_pattern;
use crate::{git, hiding, worktree};

/// Each is a mount, and bubblewrap's time to start grows with their square.
const MAX_HIDDEN: usize = 300;
const MAX_MATCHES: usize = 300;
pub(crate) const MAX_REMARKS: usize = 5;

/// The sandbox for the next command, and what it leaves open.
pub(crate) struct BuiltProfile {
    pub(crate) sandbox: Sandbox,
    pub(crate) hides_credentials: bool,
    /// Where the search for credential files fell short.
    pub(crate) gap: Option<String>,
}

fn patterns(rules: &[Rule]) -> impl Iterator<Item = &str> {
    rules.iter().map(|rule| rule.pattern.as_str())
}

/// What a path leads to. If it can't be examined, that is the nearest folder that can.
fn target(path: &Path) -> Option<Entry> {
    // Most are absent, which takes one call to learn rather than one for each folder above.
    match path.metadata() {
        Ok(_) => {
            let entry = Entry::at(path).or_else(|| Entry::at(&path.canonicalize().ok()?));
            entry.filter(|entry| !entry.path.starts_with("/dev") && !entry.path.starts_with("/proc"))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => target(path.parent()?),
        Err(_) => None,
    }
}

fn tidy(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries.dedup_by(|later, earlier| later.path == earlier.path);
    entries
}

/// Builds the profile for one command.
pub(crate) struct ProfileBuilder<'a> {
    pub(crate) config: &'a SessionConfig,
    /// The entries of the toolchains, which are found once.
    pub(crate) toolchains: &'a OnceLock<Vec<Entry>>,
    /// Git's settings of who the user is, which are read once.
    pub(crate) identity: &'a OnceLock<Vec<(String, String)>>,
}

impl ProfileBuilder<'_> {
    /// The paths that some patterns name now. Those with a wildcard in the workspace are left to the scan for credentials.
    fn expand<'p>(&self, patterns: impl Iterator<Item = &'p str>) -> Vec<PathBuf> {
        let layout = &self.config.policy.layout;
        let expand = |pattern: &str| match (layout.anchor(pattern), split_pattern(&layout.anchor(pattern))) {
            (_, (path, rest)) if rest.is_empty() => vec![path],
            (_, (path, _)) if layout.roots.iter().any(|root| path.starts_with(root)) => Vec::new(),
            (pattern, _) => glob::glob(&pattern).into_iter().flatten().flatten().take(MAX_MATCHES).collect(),
        };
        patterns.flat_map(expand).collect()
    }

    fn denied(&self, kind: RuleKind) -> Vec<PathBuf> {
        let rules = self.config.policy.layers.iter().flat_map(|layer| &layer.deny);
        self.expand(rules.filter(|rule| rule.kind == kind).map(|rule| rule.pattern.as_str()))
    }

    /// `env` is the client's. Blocks.
    pub(crate) fn build(
        &self,
        credential_scan: &mut Option<CredentialScan>,
        backend: SandboxBackend,
        mode: Mode,
        env: &BTreeMap<String, String>,
    ) -> io::Result<BuiltProfile> {
        let layout = &self.config.policy.layout;
        if let SandboxBackend::Launched(_) = backend {
            let profile =
                Profile::bare(backend, layout.temp.clone(), self.config.inputs.folder.join("launcher"));
            return Ok(BuiltProfile { sandbox: Sandbox::new(profile), hides_credentials: false, gap: None });
        }

        if let Some(credential_scan) = credential_scan {
            // What has appeared between commands is not the next one's doing.
            credential_scan.take_news(&self.config.policy);
        }
        let credential_scan = credential_scan
            .get_or_insert_with(|| CredentialScan::new(&self.config.policy, &self.shown_elsewhere(), true));
        let may_write = self.config.may_write(mode);
        let mut profile =
            Profile::bare(backend, layout.temp.clone(), self.config.inputs.folder.join("stand-ins"));
        self.add_limits(&mut profile);
        let (places, git_folder) = self.places();
        self.add_readable(&mut profile, &places);
        if self.config.inputs.worktree.is_some() && profile.backend.has_proxy() {
            profile.without_branches.clone_from(&git_folder);
        }
        if may_write {
            self.add_writable(&mut profile, &places, git_folder, credential_scan)?;
        }
        let gap = self.add_hidden(&mut profile, credential_scan);
        if profile.backend != SandboxBackend::Job {
            profile.hiding =
                Some(hiding::for_profile(&self.config.policy, &profile, &credential_scan.elsewhere)?);
        }
        profile.has_lookout = self.wants_lookout(&profile.backend, mode, credential_scan);
        profile.awaited = hiding::awaited(&self.config.policy, &profile);

        let mut sandbox = Sandbox::new(profile.clone());
        let can_hide = !(matches!(profile.backend, SandboxBackend::Landlock(_)) && may_write);
        let in_workspace = |entry: &&Entry| layout.roots.iter().any(|root| entry.path.starts_with(root));
        let unhidden: Vec<_> =
            profile.hidden.iter().filter(|entry| !can_hide && in_workspace(entry)).collect();
        let hides_credentials = gap.is_none() && unhidden.is_empty();
        // To name the sandbox is to accept what it can't do.
        if self.config.settings.sandbox.kind == SandboxKind::Auto {
            sandbox.unhidden =
                unhidden.iter().take(MAX_REMARKS).map(|entry| entry.path.display().to_string()).collect();
        }
        self.add_settings_files(&mut profile, &mut sandbox, env)?;
        let mut moved_git_dir = None;
        if let Some(own) = &self.config.inputs.worktree
            && matches!(profile.backend, SandboxBackend::Bubblewrap { .. })
        {
            let repository = &self.config.surroundings.repository;
            moved_git_dir = worktree::relocate(&mut profile, layout, own, repository)?;
            sandbox.git.extend_from_slice(self.identity.get_or_init(|| worktree::identity(repository)));
        }
        for_git::add(self.config, &mut profile, &mut sandbox, credential_scan, can_hide, moved_git_dir)?;
        for name in env.keys().filter(|name| matches_any(&self.config.settings.sandbox.deny_env, name)) {
            sandbox.env.insert(name.clone(), None);
        }
        if !may_write && let Some(caches) = &profile.caches {
            let target = caches.writable().join("target").to_str().map(str::to_owned);
            sandbox.env.insert("CARGO_TARGET_DIR".to_owned(), target);
        }
        sandbox.variable_files = self.config.variable_files.clone();

        sandbox.profile = Arc::new(profile);
        Ok(BuiltProfile { sandbox, hides_credentials, gap })
    }

    /// Whether commands must be kept from the credential files that appear while they run.
    fn wants_lookout(&self, backend: &SandboxBackend, mode: Mode, credential_scan: &CredentialScan) -> bool {
        // A file that is left out of the profile, and can't be covered, would halt every command.
        let knows_all = credential_scan.hidden.len() <= MAX_HIDDEN;
        match backend {
            SandboxBackend::Bubblewrap { .. } => true,
            SandboxBackend::Container(_) => knows_all,
            SandboxBackend::Landlock(_) => {
                let is_accepted = mode == Mode::Full
                    || self.config.settings.sandbox.kind != SandboxKind::Auto
                    || self.config.policy.allowed(RuleKind::Sandbox).any(|it| it == "landlock");
                knows_all && !(is_accepted && self.config.may_write(mode))
            }
            _ => false,
        }
    }

    fn add_limits(&self, profile: &mut Profile) {
        let layout = &self.config.policy.layout;
        let limits = &self.config.settings.sandbox;
        profile.max_processes = limits.max_processes;
        profile.max_memory = limits.max_memory.map(u32::from);
        profile.max_temp = limits.max_temp;
        profile.ports =
            self.config.policy.allowed(RuleKind::Port).filter_map(|port| port.parse().ok()).collect();
        for path in self.expand(self.config.policy.allowed(RuleKind::Socket)) {
            let is_inside = layout.roots.iter().any(|root| path.starts_with(root));
            let Some(socket) = (if is_inside { Entry::at(&path) } else { target(&path) }) else { continue };
            let is_ours = layout.own.iter().any(|own| socket.path.starts_with(own))
                || socket.path.ends_with("coderd.sock");
            if !socket.is_dir && !is_ours {
                profile.sockets.push(socket);
            }
        }
    }

    /// Where the session works, and among those the git folder that is outside its workspace.
    fn places(&self) -> (Vec<PathBuf>, Option<PathBuf>) {
        let roots = &self.config.policy.layout.roots;
        let mut places = [roots.clone(), self.expand(patterns(&self.config.policy.allow_write))].concat();
        let Some(worktree) = &self.config.inputs.worktree else {
            let elsewhere = git::folder_elsewhere(&roots[0]);
            places.extend(elsewhere.clone());
            return (places, elsewhere);
        };
        // In a worktree of ours git may write what a commit on its own branch needs, and nothing else.
        let opened =
            coderd_workspace::worktree::writable(worktree.repository.as_ref(), &roots[0], &worktree.branch);
        coderd_workspace::worktree::prepare(&opened, &roots[0]);
        places.extend(opened.clone());
        (places, opened.into_iter().next())
    }

    /// The folders outside the workspace that are shown although they may hold anything, and so are searched too.
    fn shown_elsewhere(&self) -> Vec<PathBuf> {
        let granted = self.expand(self.config.policy.allowed(RuleKind::Read));
        self.config.surroundings.dependencies.iter().cloned().chain(granted).collect()
    }

    fn entries(&self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<Entry> {
        let open = paths.into_iter().filter(|path| !self.config.policy.hides_from_commands(path, true));
        tidy(open.filter_map(|path| Entry::at(&path)).collect())
    }

    fn add_readable(&self, profile: &mut Profile, places: &[PathBuf]) {
        let policy = &self.config.policy;
        let allowed = policy.allowed(RuleKind::Credential).chain(policy.allowed(RuleKind::Read));
        let mut paths = self.expand(patterns(&policy.allow_read).chain(allowed));
        paths.extend_from_slice(places);
        paths.extend(self.config.inputs.worktree.iter().map(|it| PathBuf::from(&it.repository)));
        profile.readable = self.entries(paths);
        // A container has programs of its own.
        if profile.backend.launcher().is_none() {
            profile.caches = Some(self.config.surroundings.caches.clone());
            profile.links = self.config.surroundings.view.links.clone();
            profile.readable.extend_from_slice(
                self.toolchains.get_or_init(|| self.entries(policy.layout.toolchains.clone())),
            );
        }
    }

    fn add_writable(
        &self,
        profile: &mut Profile,
        places: &[PathBuf],
        git_folder: Option<PathBuf>,
        credential_scan: &CredentialScan,
    ) -> io::Result<()> {
        let layout = &self.config.policy.layout;
        profile.writable =
            self.entries(places.iter().filter(|it| !self.config.policy.protects_from_commands(it)).cloned());
        self.config
            .note_writable(&profile.writable.iter().map(|entry| entry.path.clone()).collect::<Vec<_>>())?;
        let mut controls = self.denied(RuleKind::Write);
        controls.retain(|path| self.config.policy.protects_from_commands(path));
        controls.extend_from_slice(&layout.hook_folders);
        if profile.backend.can_intercept() {
            let missing = controls.iter().filter(|path| path.symlink_metadata().is_err());
            profile.guarded =
                missing.map(|path| Guarded { path: path.clone(), git_may_update: true }).collect();
        }
        controls.extend(credential_scan.protected.iter().cloned());
        let own = layout.roots.iter().map(|root| root.join(".git"));
        for repository in
            own.chain(credential_scan.repositories.iter().cloned()).chain(git_folder).collect::<BTreeSet<_>>()
        {
            git::controls(&repository, &mut controls);
        }
        for root in &layout.roots {
            controls.extend(PROJECT_CONTROLS.iter().map(|name| root.join(name)));
        }
        if layout.roots.iter().any(|root| layout.home.starts_with(root)) {
            let entries = layout.home.read_dir().into_iter().flatten().flatten();
            let hidden = entries
                .filter(|it| it.file_name().to_string_lossy().starts_with('.') && it.file_name() != ".git");
            controls.extend(hidden.map(|entry| entry.path()).take(MAX_HIDDEN));
            controls.extend(HOME_CONTROLS.iter().map(|name| layout.home.join(name)));
            controls.extend(self.config.surroundings.program_folders());
        }
        profile.protected = tidy(controls.iter().filter_map(|path| target(path)).collect());
        // Otherwise a command could write the user's settings, by being the first to.
        for own in &layout.own {
            if places.iter().any(|place| own.starts_with(place)) && !own.exists() {
                os::private_dir(&own.with_file_name("")).and_then(|()| os::private_options().open(own))?;
            }
        }
        Ok(())
    }

    /// Says where the search for credential files fell short.
    fn add_hidden(&self, profile: &mut Profile, credential_scan: &CredentialScan) -> Option<String> {
        let policy = &self.config.policy;
        let layout = &self.config.policy.layout;
        let closed = layout.own.iter().chain(&layout.credentials);
        let closed = closed.filter(|path| path.symlink_metadata().is_ok() && policy.hides(path, true));
        profile.sealed = tidy(closed.filter_map(|path| target(path)).collect());

        let mut found: Vec<_> = credential_scan.hidden.iter().filter_map(|path| target(path)).collect();
        // The oldest first, so that a command can't crowd a file out with new ones.
        found.sort_by_key(|entry| (!entry.path.to_string_lossy().contains(".env"), entry.born));
        let gap = match found.len() {
            count if count > MAX_HIDDEN => {
                Some(format!("only {MAX_HIDDEN} of the workspace's {count} credential files are hidden"))
            }
            _ if !credential_scan.is_whole => Some(format!(
                "only {MAX_FOLDERS} folders of the workspace were searched for credential files"
            )),
            _ => None,
        };
        found.truncate(MAX_HIDDEN);
        let denied =
            self.denied(RuleKind::Read).into_iter().filter(|path| policy.hides_from_commands(path, true));
        found.extend(denied.filter_map(|path| target(&path)));
        // A worktree lacks the credentials of the checkout that it was made from, and must not reach them there.
        let repository = git::folder_elsewhere(&layout.roots[0]).filter(|folder| folder.ends_with(".git"));
        let checkouts = repository.iter().filter_map(|folder| folder.parent());
        let homes = self.config.surroundings.homes.iter().map(PathBuf::as_path);
        for folder in homes.chain(checkouts).chain([Path::new(self.config.project_root())]) {
            let is_shown = profile.readable.iter().any(|entry| folder.starts_with(&entry.path));
            if !is_shown && folder.parent().is_some() {
                found.extend(target(folder));
            }
        }
        profile.hidden = tidy(found);
        profile.hidden.retain(|entry| !profile.sealed.iter().any(|sealed| sealed.path == entry.path));

        let is_in_tmp = |path: &PathBuf| path.starts_with("/tmp") || path.starts_with("/private/tmp");
        let mut entries = profile.readable.iter().chain(&profile.hidden).chain(&profile.sealed);
        let tmp = match profile.backend {
            SandboxBackend::Landlock(_) if profile.backend.can_intercept() => Some("/tmp"),
            SandboxBackend::Seatbelt => Some("/private/tmp"),
            _ => None,
        };
        profile.shares_tmp = tmp.is_some_and(|tmp| {
            !entries.any(|entry| is_in_tmp(&entry.path)) && self.config.note_writable(&[tmp.into()]).is_ok()
        });
        gap
    }

    /// Shows the settings of package managers without their passwords, which the proxy adds where it can.
    fn add_settings_files(
        &self,
        profile: &mut Profile,
        sandbox: &mut Sandbox,
        env: &BTreeMap<String, String>,
    ) -> io::Result<()> {
        let folder = self.config.inputs.folder.join("settings");
        let has_mounts = profile.backend.has_own_network();
        let mut logins = Vec::new();
        for file in self.config.surroundings.settings_files() {
            let references = file.text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
            sandbox.referenced.extend(references.map(|(name, _)| name.to_owned()));
            // A command could have written the workspace's, to send the value of a variable anywhere.
            let is_users = !self.config.policy.layout.roots.iter().any(|root| file.path.starts_with(root));
            let none = BTreeMap::new();
            logins.extend(registries::logins(&file.text, if is_users { env } else { &none }));
            if !profile.hidden.iter().chain(&profile.sealed).any(|entry| entry.path == file.path)
                || !file.has_secrets()
            {
                continue;
            }
            let copy = file.write_copy(&folder)?;
            if !has_mounts {
                sandbox.env.extend(file.pointer_to(&copy));
                profile.readable.extend(Entry::at(&copy));
            }
            profile.stand_ins.insert(file.path.clone(), copy);
        }
        for (_, value) in
            env.iter().filter(|(name, value)| coderd_tools::names_registry(name) && value.contains('@'))
        {
            logins.extend(registries::logins(value, env));
        }
        sandbox.logins = logins
            .into_iter()
            .map(|it| Login { prefix: it.prefix, authorization: it.authorization })
            .collect();
        Ok(())
    }
}
