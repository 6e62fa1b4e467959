//! A shell's supervisors: which one a command goes to, and when another is started.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::process::ChildStdin;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::Profile;
use crate::listener::{Answers, Follower, Listener};
use crate::lookout::Sentry;
use crate::network::{Network, Side};
use crate::sandbox::guards::Guards;
use crate::shell::Jobs;
use crate::spawn::{Site, Spawned, spawn};
use crate::spool::Spool;

/// The listener takes in new jobs only when the supervisor reports something. So this many jobs may have been started in a
/// row without any job printing or ending.
pub(crate) const MAX_SILENT_JOBS: usize = 1024;

/// The supervisors of one shell, and the network that its sandboxes share. There is one for the current sandbox, one for
/// commands outside, and one for each earlier sandbox that still has a job.
pub(crate) struct Links {
    program: PathBuf,
    tag: String,
    spool: Spool,
    jobs: Jobs,
    pub(crate) all: Vec<Link>,
    pub(crate) network: Option<Network>,
    started: u64,
}

/// The connection to one supervisor.
pub(crate) struct Link {
    /// Its sandbox, and the ports that are part of that.
    pub(crate) site: Option<(Arc<Profile>, BTreeSet<u16>)>,
    /// The answers to intercepted calls are written here too. They hold it weakly, since closing it ends the supervisor.
    pub(crate) orders: Arc<Mutex<ChildStdin>>,
    /// Hands each new job to the thread that reads the supervisor's reports.
    pub(crate) arrivals: mpsc::Sender<(u64, Follower)>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) jobs: Vec<u64>,
    guards: Option<Arc<Guards>>,
    pub(crate) sentry: Option<Arc<Sentry>>,
    /// Once its sandbox has the wrong mounts, it gets no new command.
    pub(crate) is_outdated: bool,
}

impl Links {
    pub(crate) fn new(program: PathBuf, tag: String, spool: Spool, jobs: Jobs) -> Self {
        Self { program, tag, spool, jobs, all: Vec::new(), network: None, started: 0 }
    }

    pub(crate) fn of_job(&mut self, id: u64) -> Option<&mut Link> {
        self.all.iter_mut().rfind(|link| link.jobs.contains(&id))
    }

    /// The position of the supervisor for a sandbox, or for none. It is started if need be.
    pub(crate) async fn choose(&mut self, profile: Option<&Arc<Profile>>) -> io::Result<usize> {
        let backend = profile.map(|profile| &profile.backend);
        if let Some(backend) = backend {
            self.network.take_if(|network| {
                network.is_private() != backend.has_own_network()
                    || !backend.has_proxy()
                    || network.checkpoint.is_closed()
            });
            if self.network.is_none() && !backend.has_own_network() && backend.has_proxy() {
                self.network = Some(Network::open(Side::Host).await?);
            }
        }
        let shared = self.network.as_ref().filter(|network| !network.is_private());
        let site = profile.map(|profile| {
            (profile.clone(), shared.map(|network| network.exposed.clone()).unwrap_or_default())
        });
        self.all.retain(|link| !link.arrivals.is_closed());
        for link in &mut self.all {
            link.jobs.retain(|job| self.jobs.borrow().get(job).is_some_and(|job| job.alive));
        }
        // Only the newest sandbox is in touch with the network.
        let newest = self.all.iter().rposition(|link| link.site.is_some() == site.is_some());
        if let Some(nth) = newest.filter(|nth| {
            self.all[*nth].site == site
                && !self.all[*nth].is_outdated
                && (backend.is_none_or(|it| !it.has_own_network()) || self.network.is_some())
        }) {
            return Ok(nth);
        }
        let is_spare = |link: &mut Link| link.jobs.is_empty() && link.site.is_some() && site.is_some();
        for spare in self.all.extract_if(.., is_spare).collect::<Vec<_>>() {
            spare.close().await;
        }
        let link = match self.connect(site.clone()).await {
            // Some systems let only bubblewrap into a namespace, and none a container. Then earlier jobs keep their network to themselves.
            Err(_) if self.network.take_if(|network| network.is_private() && site.is_some()).is_some() => {
                self.connect(site).await?
            }
            link => link?,
        };
        self.all.push(link);
        Ok(self.all.len() - 1)
    }

    async fn connect(&mut self, site: Option<(Arc<Profile>, BTreeSet<u16>)>) -> io::Result<Link> {
        self.started += 1;
        let program = self.program.clone();
        let tag = format!("{}.{}", self.tag, self.started);
        let network = self.network.as_ref();
        let side = network.map(|it| it.side.clone());
        let proxy = network.map_or(0, |it| it.proxy_port);
        let wanted = site.clone().map(|(profile, exposed)| Site {
            profile: Profile::clone(&profile),
            side,
            proxy,
            exposed,
        });
        let (sender, arrivals) = mpsc::channel(MAX_SILENT_JOBS);
        let mut listener = Listener::new(self.spool.clone(), self.jobs.clone(), arrivals);
        let (ready, started) = oneshot::channel();
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new().name("shell".into()).spawn(move || {
            match spawn(&program, &tag, wanted.as_ref()) {
                Ok(Spawned { child, orders, reports, side, env, lock, guards, sentry }) => {
                    listener.sentry.clone_from(&sentry);
                    let entered = runtime.enter();
                    let orders = ChildStdin::from_std(orders).map(|orders| Arc::new(Mutex::new(orders)));
                    drop(entered);
                    let answers =
                        Answers { orders: orders.as_ref().map(Arc::downgrade).unwrap_or_default(), runtime };
                    drop((wanted, ready.send(orders.map(|orders| (orders, side, env, guards, sentry)))));
                    listener.run(child, reports, &answers, &format!("{tag}."), lock);
                }
                Err(error) => drop(ready.send(Err(error))),
            }
        })?;
        let (orders, side, env, guards, sentry) = started.await.map_err(io::Error::other)??;
        if let Some((profile, _)) = site.as_ref().filter(|(profile, _)| profile.backend.has_own_network()) {
            let network = match self.network.take() {
                Some(network) => network,
                None => Network::open(side).await?,
            };
            self.network.insert(network).pass_in(&profile.ports).await?;
        }
        if let Some((sentry, network)) = sentry.clone().zip(self.network.as_ref()) {
            network.checkpoint.add(sentry);
        }
        Ok(Link { site, orders, arrivals: sender, env, jobs: Vec::new(), guards, sentry, is_outdated: false })
    }
}

impl Link {
    pub(crate) async fn check_mounts(&mut self) {
        if let Some(guards) = self.guards.clone() {
            self.is_outdated |= !crate::unblock(move || guards.are_current()).await;
        }
    }

    pub(crate) async fn close(self) {
        // They hold the sandbox's mounts open.
        drop(self.guards);
        drop(self.orders);
        self.arrivals.closed().await;
    }
}
