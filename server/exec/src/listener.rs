//! The thread that reads one supervisor's reports. It is a thread because it writes files.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::process::Child;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::held::HeldOutput;
use crate::lookout::{Halt, Look, Sentry};
use crate::shell::Jobs;
use crate::spool::{Spool, Writer};
use crate::wire::{self, Order, Report};
use crate::{Answer, Ending, Filter, Finished, GitCheck, Job, OnIntent, OnOutput, Reply, Status};

/// How many finished jobs stay in the list.
const FINISHED_JOBS: usize = 32;
/// How the commands of a halted sandbox end.
const KILLED: Status = Status::Signal(9);

/// What is done with one command's output.
pub(crate) struct Follower {
    writer: Writer,
    filter: Filter,
    /// Output that the filter has held back, in case it is the start of a secret.
    held: Vec<u8>,
    spool_error: Option<io::Error>,
    waiter: Option<(oneshot::Sender<Finished>, OnOutput)>,
    on_intent: Option<OnIntent>,
    git_check: Option<GitCheck>,
}

/// The way back to the supervisor, for the answers to intercepted calls.
#[derive(Clone)]
pub(crate) struct Answers {
    pub(crate) orders: Weak<Mutex<ChildStdin>>,
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Answers {
    fn send(&self, order: &Order) {
        self.send_after(Duration::ZERO, order);
    }

    fn send_after(&self, pause: Duration, order: &Order) {
        let Ok(line) = wire::line(order) else { return };
        let orders = self.orders.clone();
        self.runtime.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            if let Some(orders) = orders.upgrade() {
                let _ = orders.lock().await.write_all(&line).await;
            }
        });
    }

    fn reply_to(&self, id: u64, call: u64) -> Reply {
        let answers = self.clone();
        Box::new(move |answer| answers.send(&Order::Answer { id, call, answer }))
    }
}

/// Reads one supervisor's reports. It spools each job's output, updates the list of jobs, and wakes whoever waits for one.
pub(crate) struct Listener {
    spool: Spool,
    jobs: Jobs,
    arrivals: mpsc::Receiver<(u64, Follower)>,
    followers: HashMap<u64, Follower>,
    /// Checks the sandbox before each report is acted on.
    pub(crate) sentry: Option<Arc<Sentry>>,
}

impl Listener {
    pub(crate) fn new(spool: Spool, jobs: Jobs, arrivals: mpsc::Receiver<(u64, Follower)>) -> Self {
        Self { spool, jobs, arrivals, followers: HashMap::new(), sentry: None }
    }

    /// `held` is dropped once the supervisor has exited.
    pub(crate) fn run(
        mut self,
        mut supervisor: Child,
        reports: impl BufRead,
        answers: &Answers,
        tag: &str,
        held: impl Sized,
    ) {
        let outcome = self.listen(reports, answers);
        if !matches!(outcome, Ok(None)) {
            let _ = supervisor.kill();
        }
        if !supervisor.wait().is_ok_and(|status| status.success()) {
            crate::sweep(tag);
        }
        drop(held);
        self.arrivals.close();
        self.admit();
        for id in self.followers.keys().copied().collect::<Vec<_>>() {
            let mut ending = Ending::Lost;
            if let (Ok(Some(Halt(why))), Some(follower)) = (&outcome, self.followers.get_mut(&id)) {
                follower.take_in(format!("\n[Killed by the sandbox: {why}]\n").as_bytes(), false);
                ending = Ending::Halted(why.clone());
            }
            self.finish(id, ending);
        }
    }

    /// Runs until the reports end, or the sandbox is halted.
    fn listen(&mut self, mut reports: impl BufRead, answers: &Answers) -> io::Result<Option<Halt>> {
        let mut buffer = Vec::new();
        let mut held = HeldOutput::default();
        loop {
            buffer.clear();
            if reports.by_ref().take(16 << 20).read_until(b'\n', &mut buffer)? == 0 {
                return Ok(None);
            }
            let report: Report = serde_json::from_slice(&buffer)?;
            let look = match report {
                Report::Output { .. } if !held.is_full() => Look::Quick,
                Report::Intends { .. } | Report::Updates { .. } => Look::Quick,
                Report::Waits { look, .. } => look,
                _ => Look::Thorough,
            };
            let began = Instant::now();
            let is_clear = match self.sentry.as_ref().map_or(Ok(true), |sentry| sentry.check(look)) {
                Ok(is_clear) => is_clear,
                Err(halt) => return Ok(Some(halt)),
            };
            self.admit();
            if is_clear {
                for (id, bytes) in held.release(began.elapsed()) {
                    self.pass_on(id, &bytes);
                }
            }
            match report {
                Report::Output { id, bytes } => {
                    buffer.clear();
                    reports.by_ref().take(bytes.min(1 << 20) as u64).read_to_end(&mut buffer)?;
                    if is_clear {
                        self.pass_on(id, &buffer);
                    } else if let Some(pause) = held.keep(id, &buffer) {
                        answers.send_after(pause, &Order::Echo);
                    }
                }
                Report::Exited { id, status, state, lingers } => {
                    self.finish(id, Ending::Exited { status, state, lingers });
                }
                Report::Intends { id, call, intent } => {
                    let reply = answers.reply_to(id, call);
                    match self.followers.get(&id).and_then(|follower| follower.on_intent.as_ref()) {
                        Some(on_intent) => on_intent(intent, reply),
                        // Nothing would keep the file.
                        None => reply(Answer::Refuse),
                    }
                }
                Report::Updates { id, call, git } => {
                    let check = self.followers.get(&id).and_then(|follower| follower.git_check.clone());
                    let answer = match check.and_then(|check| check(git)) {
                        Some(objection) => {
                            self.pass_on(id, format!("{objection}\n").as_bytes());
                            Answer::Refuse
                        }
                        None => Answer::Proceed,
                    };
                    answers.reply_to(id, call)(answer);
                }
                Report::Waits { id, call, .. } => answers.reply_to(id, call)(Answer::Proceed),
                Report::Echo => {}
                Report::Failed { id, error } => self.finish(id, Ending::Failed(error)),
                Report::Gone { id } => self.retire(id),
            }
        }
    }

    fn pass_on(&mut self, id: u64, output: &[u8]) {
        let Some(follower) = self.followers.get_mut(&id) else { return };
        follower.take_in(output, false);
        let printed = follower.writer.written();
        self.jobs.send_modify(|jobs| {
            jobs.entry(id).and_modify(|job| job.printed = printed);
        });
    }

    fn admit(&mut self) {
        self.followers.extend(std::iter::from_fn(|| self.arrivals.try_recv().ok()));
    }

    fn finish(&mut self, id: u64, ending: Ending) {
        let Some(follower) = self.followers.get_mut(&id) else { return };
        follower.take_in(&[], true);
        let waiter = follower.waiter.take();
        let spool_error = follower.spool_error.take();
        let lingers = matches!(ending, Ending::Exited { lingers: true, .. });
        let status = match ending {
            Ending::Exited { status, .. } => Some(status),
            Ending::Halted(_) => Some(KILLED),
            Ending::Failed(_) | Ending::Lost => None,
        };
        if let Some(status) = status {
            let mut is_listed = false;
            self.update(id, |job| {
                job.status = Some(status);
                job.listed |= lingers;
                is_listed = job.listed;
            });
            if is_listed {
                let _ = self.spool.keep_status(id, status);
            }
        }
        if !lingers {
            self.retire(id);
        }
        if let Some((done, _)) = waiter.filter(|(done, _)| !done.is_closed()) {
            let _ = done.send(Finished { ending, output: self.spool.excerpt(id), spool_error });
        }
    }

    fn retire(&mut self, id: u64) {
        if let Some(follower) = self.followers.get_mut(&id) {
            follower.take_in(&[], true);
        }
        if self.followers.remove(&id).is_some_and(|follower| follower.writer.written() > 16 << 10) {
            self.spool.trim(|other| other != id && !self.followers.contains_key(&other));
        }
        if let Some(sentry) = &self.sentry {
            sentry.dismiss(id);
        }
        self.update(id, |job| job.alive = false);
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut Job)) {
        self.jobs.send_modify(|jobs| {
            jobs.get_mut(&id).map(change);
            jobs.retain(|_, job| job.alive || job.listed);
            let finished = jobs.iter().rev().filter(|(_, job)| !job.alive);
            if let Some(oldest) = finished.map(|(id, _)| *id).nth(FINISHED_JOBS) {
                jobs.remove(&oldest);
            }
        });
    }
}

impl Follower {
    pub(crate) fn new(
        writer: Writer,
        filter: Filter,
        done: oneshot::Sender<Finished>,
        on_output: OnOutput,
        on_intent: Option<OnIntent>,
        git_check: Option<GitCheck>,
    ) -> Self {
        Self {
            writer,
            filter,
            held: Vec::new(),
            spool_error: None,
            waiter: Some((done, on_output)),
            on_intent,
            git_check,
        }
    }

    fn take_in(&mut self, bytes: &[u8], is_end: bool) {
        self.held.extend_from_slice(bytes);
        let bytes = &(self.filter)(&mut self.held, is_end);
        if self.spool_error.is_none() {
            self.spool_error = self.writer.write(bytes).err();
        }
        if let Some((done, on_output)) = &mut self.waiter
            && !done.is_closed()
        {
            on_output(bytes);
        }
    }
}
