//! Starting a supervisor, inside a sandbox if there is a profile. Everything here blocks.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
#[cfg(target_os = "linux")]
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;

use crate::lookout::Sentry;
use crate::network::Side;
use crate::sandbox::Setup;
use crate::sandbox::guards::Guards;
use crate::{Opened, Profile, READY, SandboxBackend, os, supervisor, wire};

#[cfg(target_os = "linux")]
const MAX_ATTEMPTS: usize = 4;

/// What a sandboxed supervisor is started with.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) profile: Profile,
    /// The network that it joins, if there is one yet.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has network namespaces"))]
    pub(crate) side: Option<Side>,
    pub(crate) proxy: u16,
    pub(crate) exposed: BTreeSet<u16>,
}

/// A supervisor that is ready for orders.
pub(crate) struct Spawned {
    pub(crate) child: Child,
    pub(crate) orders: ChildStdin,
    pub(crate) reports: BufReader<ChildStdout>,
    /// Where its commands are on the network.
    pub(crate) side: Side,
    /// What each of its commands must be told of the sandbox.
    pub(crate) env: Vec<(String, String)>,
    /// To be held until it has exited.
    pub(crate) lock: Option<std::fs::File>,
    /// Present if its sandbox is made of mounts, or has a sentry.
    pub(crate) guards: Option<Arc<Guards>>,
    /// Present if its profile has a lookout.
    pub(crate) sentry: Option<Arc<Sentry>>,
}

impl From<Opened> for Spawned {
    fn from(Opened { child, input, output }: Opened) -> Self {
        Self {
            child,
            orders: input,
            reports: output,
            side: Side::Host,
            env: Vec::new(),
            lock: None,
            guards: None,
            sentry: None,
        }
    }
}

pub(crate) fn spawn(program: &Path, tag: &str, site: Option<&Site>) -> io::Result<Spawned> {
    let Some(site) = site else { return start(direct(program), tag, None, Stdio::null()) };
    let Site { profile, proxy, exposed, .. } = site.clone();
    profile.own_folders().try_for_each(|own| os::private_dir(&own))?;
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut, reason = "only Linux has mounts"))]
    let mut setup = Setup {
        can_intercept: profile.backend.can_intercept(),
        profile,
        proxy,
        exposed,
        mounts: Vec::new(),
        overlays: Vec::new(),
    };
    let (mut spawned, temp) = match &site.profile.backend {
        #[cfg(target_os = "linux")]
        SandboxBackend::Bubblewrap { program: bwrap, .. } => {
            let mut attempt = |with_overlays| {
                // Another program can remove its socket just before that is covered.
                for _ in 1..MAX_ATTEMPTS {
                    let started = in_bubblewrap(bwrap, program, tag, site, &mut setup, with_overlays);
                    if started.is_ok() || setup.mounts.iter().all(|(entry, _)| entry.path.exists()) {
                        return started;
                    }
                }
                in_bubblewrap(bwrap, program, tag, site, &mut setup, with_overlays)
            };
            // Overlays need a recent bubblewrap and kernel, and a file system that can hold them.
            (attempt(true).or_else(|_| attempt(false))?, Path::new("/tmp"))
        }
        #[cfg(target_os = "linux")]
        SandboxBackend::Container(container) => {
            (in_container(container, program, tag, site, &mut setup)?, Path::new("/tmp"))
        }
        #[cfg(target_os = "linux")]
        SandboxBackend::Landlock(_) if site.profile.has_lookout => {
            (in_landlock(program, tag, &setup)?, site.profile.temp.as_path())
        }
        SandboxBackend::Launched(launcher) => {
            return launcher.open(&[supervisor::FLAG, tag], &setup, &site.profile.private).map(Spawned::from);
        }
        _ => (start(direct(program), tag, Some(&setup), Stdio::piped())?, site.profile.temp.as_path()),
    };
    if site.profile.backend != SandboxBackend::Job {
        spawned.env = site
            .profile
            .caches
            .as_ref()
            .map(|caches| caches.redirect(&setup.overlays))
            .transpose()?
            .unwrap_or_default();
        spawned
            .env
            .extend(["TMPDIR", "XDG_RUNTIME_DIR"].map(|name| (name.to_owned(), temp.display().to_string())));
    }
    if site.profile.backend == SandboxBackend::Seatbelt {
        spawned.env.extend(crate::sandbox::seatbelt::variables(temp));
    }
    Ok(spawned)
}

pub(crate) fn direct(program: &Path) -> Command {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut command = Command::new(program);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, "coder-shell");
    command
}

#[cfg(target_os = "linux")]
fn in_bubblewrap(
    bwrap: &Path,
    program: &Path,
    tag: &str,
    site: &Site,
    setup: &mut Setup,
    with_overlays: bool,
) -> io::Result<Spawned> {
    use crate::network::inside::Inside;

    let joined = if let Some(Side::Inside(inside)) = &site.side { Some(inside.clone()) } else { None };
    let namespace = joined.as_ref().map(|inside| inside.namespace.try_clone()).transpose()?;
    let host_mounts = crate::Mounts::now();
    let wrapped = crate::sandbox::bubblewrap::wrap(bwrap, program, &site.profile, namespace, with_overlays)?;
    setup.mounts = wrapped.mounts;
    setup.overlays = wrapped.overlays;
    let (spawned, channel) = start_with_socket(wrapped.command, tag, setup)?;
    let guards = Arc::new(Guards::new(&channel, setup, host_mounts)?);
    let sentry = sentry_inside(&guards, setup, &channel)?;
    let inside = match joined {
        Some(inside) => {
            inside.renew(channel);
            inside
        }
        None => Inside::new(channel)?.into(),
    };
    Ok(Spawned { side: Side::Inside(inside), lock: wrapped.lock, guards: Some(guards), sentry, ..spawned })
}

#[cfg(target_os = "linux")]
fn in_container(
    container: &crate::Container,
    program: &Path,
    tag: &str,
    site: &Site,
    setup: &mut Setup,
) -> io::Result<Spawned> {
    if let Some(Side::Inside(_)) = site.side {
        return Err(io::Error::other("a container can't join another's network"));
    }
    let host_mounts = crate::Mounts::now();
    let mut wrapped =
        crate::sandbox::container::wrap(&container.engine, &container.image, program, &site.profile)?;
    setup.mounts = std::mem::take(&mut wrapped.mounts);
    let opened = crate::sandbox::launcher::open(
        wrapped.command.args([supervisor::FLAG, tag]),
        setup,
        &site.profile.private,
    )?;
    let channel = wrapped.channel()?;
    let guards = Arc::new(Guards::new(&channel, setup, host_mounts)?);
    Ok(Spawned {
        sentry: sentry_inside(&guards, setup, &channel)?,
        guards: Some(guards),
        side: Side::Inside(crate::network::inside::Inside::new(channel)?.into()),
        ..opened.into()
    })
}

#[cfg(target_os = "linux")]
fn in_landlock(program: &Path, tag: &str, setup: &Setup) -> io::Result<Spawned> {
    let (spawned, questions) = start_with_socket(direct(program), tag, setup)?;
    let guards = Arc::new(Guards::without_mounts()?);
    Ok(Spawned { sentry: Some(Sentry::new(&guards, setup, questions)?), guards: Some(guards), ..spawned })
}

/// The sentry of a sandbox that hands out its descriptors over `channel`.
#[cfg(target_os = "linux")]
fn sentry_inside(
    guards: &Arc<Guards>,
    setup: &Setup,
    channel: &UnixStream,
) -> io::Result<Option<Arc<Sentry>>> {
    if !setup.profile.has_lookout {
        return Ok(None);
    }
    Sentry::new(guards, setup, crate::network::inside::questions_of(channel)?).map(Some)
}

/// Starts a supervisor whose standard error is a socket, and gives the other end too.
#[cfg(target_os = "linux")]
fn start_with_socket(command: Command, tag: &str, setup: &Setup) -> io::Result<(Spawned, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let started = start(command, tag, Some(setup), std::os::fd::OwnedFd::from(theirs).into());
    Ok((started.map_err(|error| explain(error, &ours))?, ours))
}

fn start(mut command: Command, tag: &str, setup: Option<&Setup>, errors: Stdio) -> io::Result<Spawned> {
    command.args([supervisor::FLAG, tag]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors);
    #[cfg(unix)]
    command.env_clear();
    let mut child = command.spawn()?;
    drop(command);
    let (mut orders, reports) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let mut reports = BufReader::new(reports);
    let mut ready = String::new();
    let _ = orders.write_all(&wire::line(&setup)?);
    // Without a sandbox nothing can go wrong, so the first order need not wait.
    if setup.is_some() && (reports.read_line(&mut ready).is_err() || ready != READY) {
        let _ = child.kill();
        let error = io::Error::other(format!("it ended with {}", child.wait()?));
        return Err(match child.stderr.take() {
            Some(errors) => explain(error, errors),
            None => error,
        });
    }
    Ok(Opened { child, input: orders, output: reports }.into())
}

/// What the program said as it failed, if it said anything.
fn explain(error: io::Error, errors: impl Read) -> io::Error {
    let mut said = String::new();
    let _ = BufReader::new(errors.take(1000)).read_line(&mut said);
    if said.trim().is_empty() { error } else { io::Error::other(said.trim()) }
}
