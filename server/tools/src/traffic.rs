//! What a command or a tool asks for while it runs, which is mostly connections: each is put to policy, and what comes of that is kept for the model.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use coderd_exec::{Answer, Egress, GitCheck, OnIntent, PolicyProxy, Shell};
use coderd_protocol::event::{Access, ToolErrorCode};
use coderd_web::Url;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{BeforeChange, Context, Failure, RequestAccess};

const MAX_REFUSALS: usize = 5;

/// Judges the connections of a command or tool, and records refusals for the model. It may serve several calls in turn.
pub(crate) struct NetworkAccess {
    /// What the model is told did the blocking.
    name: &'static str,
    caller: Mutex<Caller>,
    traffic: watch::Sender<Traffic>,
}

/// The call that connections are being made for at present.
struct Caller {
    request_access: RequestAccess,
    before_change: Option<BeforeChange>,
    /// Whose `localhost` comes before the machine's.
    shell: Weak<Shell>,
    /// If present, no other host is even asked about.
    only: Option<Vec<String>>,
}

/// What has come of the connections so far.
#[derive(Default)]
struct Traffic {
    waiting: usize,
    refusals: Vec<String>,
    failure: Option<String>,
    /// The hosts that have been allowed, where that lasts from one call to the next.
    passed: Option<HashSet<(String, u16)>>,
}

impl Traffic {
    fn note_refusal(&mut self, refusal: String) {
        if self.refusals.len() < MAX_REFUSALS && !self.refusals.contains(&refusal) {
            self.refusals.push(refusal);
        }
    }
}

/// A URL's host as policy knows it.
pub(crate) fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.').to_owned()
}

/// What going to a URL declares. Whose `localhost` it means is known only when it connects.
pub(crate) fn access_to(url: &Url) -> Option<Access> {
    let host = host_of(url);
    let port = url.port_or_known_default().unwrap_or(80);
    (!coderd_config::names_this_machine(&host)).then_some(Access::Network { host, port })
}

impl NetworkAccess {
    fn new(name: &'static str, caller: Caller) -> Arc<Self> {
        Arc::new(Self { name, caller: Mutex::new(caller), traffic: watch::Sender::default() })
    }

    pub(crate) fn for_command(
        request_access: RequestAccess,
        before_change: Option<BeforeChange>,
    ) -> Arc<Self> {
        Self::new("The sandbox", Caller { request_access, before_change, shell: Weak::new(), only: None })
    }

    /// `shell` is there if its servers may be reached. With `remembers`, a host is asked about once.
    pub(crate) fn for_tool(
        request_access: RequestAccess,
        shell: Option<&Arc<Shell>>,
        remembers: bool,
    ) -> Arc<Self> {
        let gate = Self::new(
            "Policy",
            Caller {
                request_access,
                before_change: None,
                shell: shell.map(Arc::downgrade).unwrap_or_default(),
                only: None,
            },
        );
        gate.traffic.send_modify(|traffic| traffic.passed = remembers.then(HashSet::new));
        gate
    }

    /// Whether policy has refused nothing, and every host could be reached.
    pub(crate) fn is_unhindered(&self) -> bool {
        let traffic = self.traffic.borrow();
        traffic.refusals.is_empty() && traffic.failure.is_none()
    }

    /// From now on, connections are another call's.
    pub(crate) fn serve(&self, request_access: RequestAccess, shell: &Arc<Shell>, only: Option<Vec<String>>) {
        *self.caller.lock() =
            Caller { request_access, before_change: None, shell: Arc::downgrade(shell), only };
    }

    /// From now on, a command's connections and changes are another call's.
    pub(crate) fn serve_command(
        &self,
        request_access: RequestAccess,
        before_change: Option<BeforeChange>,
        shell: &Arc<Shell>,
    ) {
        *self.caller.lock() =
            Caller { request_access, before_change, shell: Arc::downgrade(shell), only: None };
    }

    /// The same check, but its objections are kept for the model too. The program that ran git may never print them.
    pub(crate) fn noting(self: &Arc<Self>, check: GitCheck) -> GitCheck {
        let gate = self.clone();
        Arc::new(move |call| {
            let objection = check(call)?;
            gate.traffic.send_modify(|traffic| traffic.note_refusal(objection.clone()));
            Some(objection)
        })
    }

    /// What hears of a command's changes before they happen, if its call has asked to.
    pub(crate) fn on_intent(self: &Arc<Self>) -> Option<OnIntent> {
        self.caller.lock().before_change.as_ref()?;
        let gate = self.clone();
        Some(Arc::new(move |intent, reply| {
            let Some(before_change) = gate.caller.lock().before_change.clone() else {
                return reply(Answer::Refuse);
            };
            let gate = gate.clone();
            before_change(intent, reply, Arc::new(move |access| Box::pin(gate.clone().admit_change(access))));
        }))
    }

    async fn admit_change(self: Arc<Self>, access: Access) -> Result<(), String> {
        let request_access = self.caller.lock().request_access.clone();
        self.traffic.send_modify(|traffic| traffic.waiting += 1);
        let answer = request_access(access.clone()).await;
        self.traffic.send_modify(|traffic| {
            traffic.waiting -= 1;
            if let Err(reason) = &answer {
                traffic.note_refusal(format!(
                    "It was not allowed to {access}: {reason}. Don't try that another way."
                ));
            }
        });
        answer
    }

    pub(crate) fn egress(self: &Arc<Self>, context: &Context) -> Egress {
        let gate = self.clone();
        let password = uuid::Uuid::new_v4().simple().to_string();
        Egress::new(password, &context.client_env, move |host, port| Box::pin(gate.clone().admit(host, port)))
    }

    pub(crate) async fn proxy(self: &Arc<Self>, context: &Context) -> Result<PolicyProxy, Failure> {
        let gate = self.clone();
        let traffic = self.traffic.clone();
        let on_failure = move |words| traffic.send_modify(|traffic| traffic.failure = Some(words));
        let egress = self.egress(context).for_tool(
            coderd_policy::is_private,
            coderd_config::names_this_machine,
            move || gate.caller.lock().shell.upgrade(),
            on_failure,
        );
        PolicyProxy::open(egress).await.map_err(|error| {
            Failure::new(ToolErrorCode::Io, format!("No connection could be made: {error}."))
        })
    }

    async fn admit(self: Arc<Self>, host: String, port: u16) -> Result<(), String> {
        let (request_access, only, has_shell) = {
            let caller = self.caller.lock();
            (caller.request_access.clone(), caller.only.clone(), caller.shell.strong_count() > 0)
        };
        let key = (host.clone(), port);
        self.traffic.send_modify(|traffic| traffic.waiting += 1);
        let answer = match only {
            _ if host == coderd_web::browser::FIRST_HOST => Err(String::new()),
            Some(only) if !only.iter().any(|it| coderd_policy::host_matches(it, &host, port)) => {
                Err("it is not in browser.hosts".to_owned())
            }
            _ if self.traffic.borrow().passed.as_ref().is_some_and(|it| it.contains(&key)) => Ok(()),
            _ => request_access(Access::Network { host: host.clone(), port }).await,
        };
        self.traffic.send_modify(|traffic| {
            traffic.waiting -= 1;
            if answer.is_ok()
                && let Some(passed) = &mut traffic.passed
            {
                passed.insert(key.clone());
            }
            let aside = if has_shell && coderd_config::names_this_machine(&host) {
                " No command of yours is known to serve that port."
            } else {
                ""
            };
            if let Some(reason) = answer.as_ref().err().filter(|it| !it.is_empty()) {
                traffic.note_refusal(format!("{} blocked {host}:{port}: {reason}.{aside}", self.name));
            }
        });
        answer
    }

    /// Those since this was last called.
    pub(crate) fn take_refusals(&self) -> Vec<String> {
        let mut refusals = Vec::new();
        self.traffic.send_modify(|traffic| {
            refusals = std::mem::take(&mut traffic.refusals);
            traffic.failure = None;
        });
        refusals
    }

    /// Fails if a connection has been refused or has failed, whatever the proxy then answered in the server's place.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match (self.traffic.borrow().failure.clone(), &self.traffic.borrow().refusals[..]) {
            (failure, []) => failure.map_or(Ok(()), |words| Err(Failure::server(words))),
            (_, refusals) => Err(Failure::new(ToolErrorCode::Denied, refusals.join(" "))),
        }
    }

    /// Sleeps, not counting the time in which a connection waits for a person.
    pub(crate) async fn countdown(&self, mut left: Duration) {
        let mut traffic = self.traffic.subscribe();
        while traffic.wait_for(|traffic| traffic.waiting == 0).await.is_ok() {
            let start = Instant::now();
            if tokio::time::timeout(left, traffic.wait_for(|traffic| traffic.waiting > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(start.elapsed());
        }
    }

    /// Does some work, unless the call is stopped or the time runs out first.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = cancel.cancelled() => Err(Failure::cancelled()),
            () = self.countdown(limit) => Err(Failure::new(ToolErrorCode::Timeout, format!("Timed out after {} s.", limit.as_secs_f64()))),
        }
    }
}
