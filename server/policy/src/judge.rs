//! The order of judgement. Each access becomes one or more needs, and for each: what is denied outright,
//! then the permission set and plan mode, then what only a person can allow, then rules that ask, then the
//! mode, then rules and grants that allow. The strictest answer wins.

mod rules;

use std::path::Path;

use coderd_config::{Rule, RuleKind};
use coderd_protocol::event::{Access, Decider, MemoryScope, Mode, PermissionSet, Ruling, VcsChange, Verdict};
use coderd_protocol::text;

use crate::commands::Match;
use crate::script::{CommandClass, Part};
use crate::{Containment, Judgement, Policy, Script, Situation, hosts, rank};

/// Words after `coder` with which a command would answer for the user.
const SELF_GRANTS: &[&str] = &["trust", "approve", "answer", "grant", "rpc", "--trust"];

/// What one access needs in order to be allowed, before any rule is applied.
struct Need<'a> {
    /// The least mode that allows it. `None` if only a person can.
    mode: Option<Mode>,
    /// What it does, in words.
    reason: String,
    thing: Subject<'a>,
    changes: Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Nothing,
    /// Whatever the sandbox lets it.
    Contained,
    Anything,
}

/// What rules are matched against.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Path(RuleKind, &'a Path),
    Part(&'a Part),
    /// A command that discards history, which a rule for its milder forms does not allow.
    Rewrite(&'a Part),
    Host(&'a str, u16),
    /// Named in full.
    Exact(RuleKind, &'a str),
    /// Nothing that a rule can name.
    Other,
}

struct Answer {
    ruling: Ruling,
    needs: Option<Mode>,
    subject: Option<Rule>,
}

/// The inputs for judging one call.
struct Evaluation<'a> {
    policy: &'a Policy,
    situation: &'a Situation,
    tool: &'a str,
    /// Whether the call is a command, and whether that runs in an OS-enforced sandbox.
    is_command: bool,
    is_contained: bool,
    /// The whole text of its command.
    text: Option<&'a str>,
}

impl Policy {
    /// Whether one of some rules names a call of a tool, or might. It has a command, a path or a host.
    pub fn names_call(
        &self,
        rules: &[Rule],
        tool: &str,
        command: Option<&str>,
        path: Option<&Path>,
        host: Option<&str>,
    ) -> bool {
        let situation = Situation::default();
        let case = Evaluation {
            policy: self,
            situation: &situation,
            tool,
            is_command: command.is_some(),
            is_contained: false,
            text: command,
        };
        let script = command.map(|command| Script::parse(command, Path::new("/"), &self.layout.home));
        let mut things = vec![Subject::Other];
        things.extend(script.iter().flat_map(|script| &script.parts).map(Subject::Part));
        things.extend(
            path.iter()
                .flat_map(|path| [RuleKind::Read, RuleKind::Write].map(|kind| Subject::Path(kind, path))),
        );
        things.extend(host.map(|host| Subject::Host(host, 443)));
        script.as_ref().is_some_and(|script| script.unparsed.is_some())
            || rules.iter().any(|rule| things.iter().any(|thing| case.restricts(rule, *thing) != Match::No))
    }

    /// Judges a call. `script` is its command, if it has one.
    pub fn judge(
        &self,
        situation: &Situation,
        tool: &str,
        accesses: &[Access],
        script: Option<&Script>,
    ) -> Judgement {
        let leaves = accesses.iter().any(|access| matches!(access, Access::Unsandboxed { .. }));
        let is_contained = matches!(situation.containment, Containment::Enforced { .. }) && !leaves;
        let text = accesses.iter().find_map(|access| match access {
            Access::Process { command, .. } => Some(command.trim()),
            _ => None,
        });
        let case =
            Evaluation { policy: self, situation, tool, is_command: script.is_some(), is_contained, text };
        let each: Vec<Vec<Answer>> = accesses.iter().map(|access| case.answers(access, script)).collect();
        // A call that declares nothing is still subject to the rules on its tool.
        let bare = [case.answer(&Need {
            mode: Some(Mode::Plan),
            reason: "it touches nothing".into(),
            thing: Subject::Other,
            changes: Change::Nothing,
        })];
        let strictest = |answers: &mut dyn DoubleEndedIterator<Item = &Answer>| {
            let severity = |it: &&Answer| {
                (
                    it.ruling.verdict != Verdict::Allow,
                    it.ruling.verdict == Verdict::Deny,
                    it.needs.map_or(u8::MAX, rank),
                )
            };
            let answer = answers.rev().max_by_key(severity).unwrap_or(&bare[0]);
            (answer.ruling.clone(), answer.needs)
        };
        let all = || each.iter().flatten().chain(&bare);
        let (ruling, needs) = strictest(&mut all());
        let is_settled_by_mode = ruling.verdict != Verdict::Allow
            && all().all(|it| it.ruling.verdict == Verdict::Allow || it.needs.is_some());
        let widest = all()
            .filter(|it| it.ruling.verdict != Verdict::Allow)
            .filter_map(|it| it.needs)
            .chain(needs)
            .reduce(crate::wider);
        let mut subjects: Vec<Rule> = Vec::new();
        if ruling.verdict == Verdict::Ask {
            for subject in all().filter_map(|answer| answer.subject.as_ref()) {
                if !subjects.contains(subject) {
                    subjects.push(subject.clone());
                }
            }
        }
        let rulings = each.iter().map(|answers| strictest(&mut answers.iter()).0).collect();
        Judgement { ruling, rulings, needs: if is_settled_by_mode { widest } else { None }, subjects }
    }
}

fn denial(by: Decider, reason: impl Into<String>) -> Answer {
    Answer { ruling: Ruling::new(Verdict::Deny, by, reason), needs: None, subject: None }
}

fn shown(part: &Part) -> String {
    let words: Vec<_> = part.words.iter().map(|word| word.text.as_str()).collect();
    format!("`{}`", text::one_line(&words.join(" "), 60))
}

impl Evaluation<'_> {
    fn answers(&self, access: &Access, script: Option<&Script>) -> Vec<Answer> {
        let plain =
            |mode, reason: &str, thing, changes| Ok(Need { mode, reason: reason.to_owned(), thing, changes });
        let (port, vcs);
        let need = match access {
            Access::Process { .. } => {
                return script.map_or_else(
                    || vec![denial(Decider::BuiltIn, "its command was not read")],
                    |it| self.command(it),
                );
            }
            Access::FileRead { path } => return self.read_answers(Path::new(path)),
            Access::FileWrite { path } => self.write(Path::new(path), false),
            Access::FileDelete { path } => self.write(Path::new(path), true),
            Access::Network { host, port } => self.network(host, *port),
            Access::Unsandboxed { command, .. } => plain(
                None,
                "it leaves the sandbox, which only a person can allow",
                Subject::Exact(RuleKind::Unsandboxed, command.trim()),
                Change::Anything,
            ),
            Access::Expose { port: number } => {
                port = number.to_string();
                plain(
                    Some(Mode::Full),
                    "it opens a port on this machine",
                    Subject::Exact(RuleKind::Expose, &port),
                    Change::Contained,
                )
            }
            Access::Secret { name } => plain(
                Some(Mode::Full),
                &format!("it uses the secret {name}"),
                Subject::Exact(RuleKind::Env, name),
                Change::Nothing,
            ),
            Access::GitHubRead => self.network("api.github.com", 443).and_then(|_| {
                plain(
                    Some(Mode::Full),
                    "it reads from GitHub with your login",
                    Subject::Exact(RuleKind::Tool, crate::gh::GRANT),
                    Change::Nothing,
                )
            }),
            Access::Credential { path } => self.credential(Path::new(path)),
            Access::Unhidden { paths } => plain(
                Some(Mode::Full),
                &format!("bubblewrap does not work here, and Landlock can't hide {}", paths.join(", ")),
                Subject::Exact(RuleKind::Sandbox, "landlock"),
                Change::Nothing,
            ),
            Access::ChangedCode { paths } => plain(
                None,
                &format!(
                    "it leaves the sandbox, and may run what a command could have changed: {}",
                    paths.join(", ")
                ),
                Subject::Other,
                Change::Anything,
            ),
            Access::Vcs { change, command } => {
                vcs = Script::parse(command, Path::new("/"), &self.policy.layout.home);
                let thing = vcs.parts.last().map_or(Subject::Other, Subject::Part);
                match change {
                    VcsChange::Local if self.is_command => {
                        plain(Some(Mode::Ask), "it is part of the command", Subject::Other, Change::Anything)
                    }
                    VcsChange::Local => {
                        plain(Some(Mode::Auto), "it changes the local repository", thing, Change::Anything)
                    }
                    VcsChange::Remote => {
                        plain(Some(Mode::Full), "it changes a remote repository", thing, Change::Anything)
                    }
                    _ => {
                        let thing = vcs.parts.last().map_or(Subject::Other, Subject::Rewrite);
                        plain(Some(Mode::Full), "it rewrites or discards history", thing, Change::Anything)
                    }
                }
            }
            Access::Agent { .. } => plain(
                Some(Mode::Plan),
                "an agent has no more rights than its parent",
                Subject::Other,
                Change::Nothing,
            ),
            Access::Mcp { read_only: true, .. } => {
                plain(Some(Mode::Plan), "it only reads", Subject::Other, Change::Nothing)
            }
            Access::Mcp { .. } => plain(
                Some(Mode::Full),
                "it may change things through an MCP server",
                Subject::Exact(RuleKind::Tool, self.tool),
                Change::Anything,
            ),
            // If that is not the sandbox's own server, the connection to it takes a person.
            Access::Submit { host } if coderd_config::names_this_machine(host) => plain(
                Some(Mode::Auto),
                "it acts on a local site",
                Subject::Exact(RuleKind::Tool, self.tool),
                Change::Contained,
            ),
            Access::Submit { host } => plain(
                Some(Mode::Full),
                &format!("it may change things on {host}"),
                Subject::Exact(RuleKind::Tool, self.tool),
                Change::Anything,
            ),
            Access::Desktop { .. } => plain(
                None,
                "it controls the desktop, which only a person can allow",
                Subject::Other,
                Change::Anything,
            ),
            Access::Irreversible { path, why } => plain(
                None,
                &format!("a change to {path} could not be undone, since {why}"),
                Subject::Path(RuleKind::Irreversible, Path::new(path)),
                // What changes it is judged by itself.
                Change::Nothing,
            ),
            Access::Memory { scope } => {
                let (mode, reason) = match scope {
                    _ if self.situation.exposure.outside_content => (
                        Mode::Full,
                        "it changes what later sessions are told, after the turn took in outside content",
                    ),
                    MemoryScope::Project => (Mode::Edit, "it changes what later sessions are told"),
                    _ => (Mode::Full, "it changes what sessions in every project are told"),
                };
                plain(Some(mode), reason, Subject::Exact(RuleKind::Tool, self.tool), Change::Anything)
            }
            _ => Err(denial(Decider::BuiltIn, "it declares an access that this version does not know")),
        };
        vec![need.map_or_else(|denial| denial, |need| self.answer(&need))]
    }

    /// A credential file has a second answer, which names the rule or the grant that opened it.
    fn read_answers(&self, path: &Path) -> Vec<Answer> {
        let mut answers = match self.read(path) {
            Ok(need) => vec![self.answer(&need)],
            Err(denial) => return vec![denial],
        };
        if self.policy.layout.is_credential(path, false)
            && !self.policy.is_hole(path)
            && let Ok(need) = self.credential(path)
        {
            answers.push(self.answer(&need));
        }
        answers
    }

    fn read<'a>(&self, path: &'a Path) -> Result<Need<'a>, Answer> {
        if let Some(ruling) = self.policy.read_denial(path, false) {
            return Err(denial(ruling.by, ruling.reason));
        }
        let is_open = self.is_writable(path)
            || self.policy.is_hole(path)
            || self.policy.layout.toolchains.iter().any(|folder| path.starts_with(folder))
            || self.policy.layout.is_borrowed(path)
            || self.policy.layout.is_credential(path, false);
        let (mode, reason) = if is_open {
            (Mode::Plan, "it reads inside the workspace")
        } else {
            (Mode::Full, "it reads outside the workspace")
        };
        Ok(Need {
            mode: Some(mode),
            reason: reason.into(),
            thing: Subject::Path(RuleKind::Read, path),
            changes: Change::Nothing,
        })
    }

    fn credential<'a>(&self, path: &'a Path) -> Result<Need<'a>, Answer> {
        if self.policy.layout.is_own(path) {
            return Err(denial(Decider::BuiltIn, "coderd's own state and settings are closed to tools"));
        } else if let Some(ruling) = self.policy.path_denial(RuleKind::Read, path) {
            return Err(denial(ruling.by, ruling.reason));
        }
        let reason = format!("it reads the credentials in {}, which only a person can allow", path.display());
        Ok(Need {
            mode: None,
            reason,
            thing: Subject::Path(RuleKind::Credential, path),
            changes: Change::Nothing,
        })
    }

    fn is_writable(&self, path: &Path) -> bool {
        let Policy { layout, allow_write, .. } = self.policy;
        layout.is_inside(path) || allow_write.iter().any(|rule| layout.matches(&rule.pattern, path))
    }

    fn write<'a>(&self, path: &'a Path, deletes: bool) -> Result<Need<'a>, Answer> {
        let layout = &self.policy.layout;
        let thing = Subject::Path(RuleKind::Write, path);
        let is_hidden = !self.is_command || self.policy.hides_from_commands(path, false);
        let unreadable = if is_hidden { self.policy.read_denial(path, false) } else { None };
        if let Some(ruling) = unreadable.or_else(|| self.policy.path_denial(RuleKind::Write, path)) {
            return Err(denial(ruling.by, ruling.reason));
        }
        if layout.is_borrowed(path) && !self.is_command {
            return Err(denial(
                Decider::BuiltIn,
                "in a worktree, only commands can change the project's dependencies and builds",
            ));
        }
        let is_temp = path.starts_with(&layout.temp);
        let (mode, reason, thing) = match self.is_writable(path) {
            true if layout.is_control(path) => {
                (None, "it changes a file that decides what git or coderd runs", Subject::Other)
            }
            true if (deletes || is_temp) && self.is_command => {
                (Some(Mode::Plan), "it is part of the command", thing)
            }
            true if deletes => (Some(Mode::Auto), "it deletes a file", thing),
            true => (Some(Mode::Edit), "it changes a file", thing),
            false if self.is_command && self.is_contained => (
                Some(Mode::Plan),
                "the command may run, but this write will fail, since `sandbox.allow_write` does not list it",
                thing,
            ),
            false if self.is_command || self.situation.containment == Containment::Off => {
                (Some(Mode::Full), "it writes outside the workspace", thing)
            }
            false => (
                None,
                "it writes outside the workspace and the sandbox, which only a person can allow",
                thing,
            ),
        };
        let changes = if is_temp && self.is_command && self.is_contained {
            Change::Contained
        } else {
            Change::Anything
        };
        Ok(Need { mode, reason: reason.into(), thing, changes })
    }

    fn network<'a>(&self, host: &'a str, port: u16) -> Result<Need<'a>, Answer> {
        if let Some(layer) = self.policy.layers.iter().find(|layer| !layer.network) {
            return Err(denial(layer.by, "the settings have `network = false`"));
        } else if self.policy.set() == PermissionSet::ReadOnly {
            return Err(denial(Decider::Permissions, "the permission set `read-only` allows no network"));
        }
        let (mode, reason) = match () {
            () if hosts::is_local(host) => (
                None,
                "it reaches this machine or a private network, which only a person can allow".to_owned(),
            ),
            () if hosts::is_registry(host, port) => {
                (Some(Mode::Full), format!("it connects to a package registry, {host}"))
            }
            () => (Some(Mode::Full), format!("it connects to {host}")),
        };
        Ok(Need { mode, reason, thing: Subject::Host(host, port), changes: Change::Nothing })
    }

    fn command_mode(&self) -> Mode {
        if self.is_contained { Mode::Auto } else { Mode::Full }
    }

    fn command(&self, script: &Script) -> Vec<Answer> {
        let changes = if self.is_contained { Change::Contained } else { Change::Anything };
        let mut answers: Vec<_> = script
            .catastrophe
            .iter()
            .map(|it| denial(Decider::BuiltIn, format!("{it}, which no mode allows")))
            .collect();
        if let Some(why) = &script.unparsed {
            let reason = format!("the command can't be judged, since {why}");
            answers.push(self.answer(&Need {
                mode: Some(Mode::Full),
                reason,
                thing: Subject::Other,
                changes,
            }));
        }
        let hides_credentials = self.is_contained
            && self.situation.containment == Containment::Enforced { hides_credentials: true };
        for part in &script.parts {
            let is_unlisted = |layer: &crate::Layer| {
                layer
                    .allowed_programs
                    .as_ref()
                    .is_some_and(|all| part.words.first().is_some_and(|it| !all.contains(&it.text)))
            };
            let (mode, reason) = match (part.class, &self.situation.containment) {
                _ if part.program() == "coder"
                    && part.words.iter().any(|it| SELF_GRANTS.contains(&it.text.as_str())) =>
                {
                    answers.push(denial(Decider::BuiltIn, "only a person can approve, grant or trust"));
                    continue;
                }
                (CommandClass::Plain, _) => (Mode::Plan, "it plainly only reads".to_owned()),
                (CommandClass::Sweeping, _) if hides_credentials => {
                    (Mode::Plan, "it plainly only reads".to_owned())
                }
                (CommandClass::Sweeping, _) => {
                    (self.command_mode(), format!("{} may show credential files", shown(part)))
                }
                _ if !part.is_shell && self.policy.layers.iter().any(is_unlisted) => {
                    (Mode::Full, format!("{} is not in `allowed_programs`", shown(part)))
                }
                _ if self.is_contained => (Mode::Auto, format!("it runs {} in the sandbox", shown(part))),
                (_, Containment::Missing(why)) => {
                    (Mode::Full, format!("it runs {}, and no sandbox works here: {why}", shown(part)))
                }
                _ => (Mode::Full, format!("it runs {} with no sandbox", shown(part))),
            };
            let changes = if part.class == CommandClass::Other { changes } else { Change::Nothing };
            let mut answer =
                self.answer(&Need { mode: Some(mode), reason, thing: Subject::Part(part), changes });
            if script.unparsed.is_some() {
                answer.subject = None;
            }
            answers.push(answer);
        }
        answers
    }
}
