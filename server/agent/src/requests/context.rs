//! What the model is sent: compacting it, looking into it, and adding to it.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use coderd_protocol::api::*;
use coderd_protocol::event::SessionUpdated;
use coderd_protocol::{InputId, Problem, ProblemKind, TurnId, text};
use coderd_tools::MAX_PINS;
use coderd_workspace::{Text, hash, load, resolve, save};

use super::input::Snapshot;
use super::input::check_room;
use super::{Command, check_env, command_record, invalid, locate, within};
use crate::context;
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{Agent, random_id, unblock};
use coderd_engine::context::Outline;

const MAX_LINE_BYTES: usize = 4000;

impl Agent {
    /// `session/compact`
    pub async fn compact(
        self: &Arc<Self>,
        request: CompactSession,
        command: Option<&Command>,
    ) -> Result<Submitted, Problem> {
        let mut focus = request.focus.unwrap_or_default();
        check_env(request.env.as_ref()).and(within("the focus", focus.len(), MAX_LINE_BYTES))?;
        self.screen_words(&request.session_id, Vec::from_iter(Some(&mut focus).filter(|it| !it.is_empty())))
            .await?;
        let session = self.session(&request.session_id).await?;
        let writer = session.writer().await?;
        check_room(&writer.fold.state)?;
        let submitted = Submitted::new(TurnId::from(random_id()), InputId::from(random_id()));
        let turn = SubmitTurn::new(&session.id, []).env(request.env).verify(false);
        let snapshot = Snapshot::of(&writer.fold);
        drop(writer);
        let mut accepted = self.accept(&session, snapshot, turn, &submitted.input_id, Vec::new()).await?;
        let mut writer = session.writer().await?;
        accepted.keep_environment(&session, &mut writer).await?;
        let mut batch = Batch::new(None);
        accepted.queue(&submitted.turn_id, &mut batch, |turn| turn.compact = Some(focus));
        writer.commit(batch.answering(command_record(command, &submitted))).await?;
        session.wake.notify_one();
        Ok(submitted)
    }

    /// `session/context`
    pub async fn context(self: &Arc<Self>, request: GetContext) -> Result<ContextReport, Problem> {
        let session = self.session(&request.session_id).await?;
        let fold = session.read_fold().await?;
        let Some(started) = fold.context_range.started.clone() else { return Ok(ContextReport::new([])) };
        let (prefix, compaction) = (
            context::prefix(&session, &started).await?,
            crate::context::compaction(&session, &fold.context_range).await?,
        );
        let mut outline = Outline::new(started, context::size_of(&prefix), compaction.as_ref());
        let mut cursor = outline.kept_from.saturating_sub(1);
        while let Some(events) = crate::context::page(&session, &fold.context_range, &mut cursor).await? {
            events.iter().for_each(|event| outline.weigh(event.seq, &event.data));
        }
        let counted = Some(fold.state.summary.context_tokens).filter(|tokens| *tokens > 0);
        Ok(ContextReport::new(outline.parts(counted.unwrap_or(outline.bytes() as u64 / 4))))
    }

    /// `workspace/remember`
    pub async fn remember(
        self: &Arc<Self>,
        request: Remember,
        _: Option<&Command>,
    ) -> Result<Remembered, Problem> {
        within("the line", request.text.len(), MAX_LINE_BYTES)?;
        let (line, root) = (text::one_line(&request.text, MAX_LINE_BYTES), locate(&request.cwd).await?.1);
        if line.is_empty() {
            return Err(invalid("there is nothing to remember"));
        }
        let session = match &request.session_id {
            Some(id) => Some(self.session(id).await?),
            None => None,
        };
        let item = format!("- {line}");
        let path = unblock(move || append(Path::new(&root), &item)).await?;
        if let Some(session) = session {
            session
                .writer()
                .await?
                .commit(Batch::new(None).with(SessionUpdated::new().remembered(line)))
                .await?;
        }
        Ok(Remembered::new(path))
    }

    /// `cost/get`
    pub async fn cost(&self, request: GetCost) -> Result<CostReport, Problem> {
        super::known("by", Some(request.by), Grouping::ALL)?;
        let store =
            request.session_id.as_ref().map_or_else(|| self.setup.store.clone(), |id| self.store_of(id));
        Ok(CostReport::new(store.spending(request).await?))
    }
}

/// Adds a line to the instructions at a root, in the file's own encoding and line endings. Blocks.
fn append(root: &Path, line: &str) -> Result<String, Problem> {
    let named = coderd_library::INSTRUCTION_FILES
        .iter()
        .map(|name| root.join(name))
        .find(|path| path.is_file())
        .unwrap_or(root.join("AGENTS.md"));
    let failed =
        |why: String| ProblemKind::Storage.because(format!("can't add to {}: {why}", named.display()));
    let path = resolve(&named)
        .ok()
        .filter(|path| path.starts_with(root))
        .ok_or_else(|| failed("it leads out of the workspace".to_owned()))?;
    let old = match load(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        other => Some(other.map_err(|error| failed(error.to_string()))?),
    };
    let file = Text::decode(old.as_deref().unwrap_or_default())
        .ok_or_else(|| failed("it is not text".to_owned()))?;
    let ending = coderd_workspace::lines(&file.content)
        .map(|(_, ending)| ending)
        .find(|it| !it.is_empty())
        .unwrap_or("\n");
    let gap = if file.content.is_empty() || file.content.ends_with(['\n', '\r']) { "" } else { ending };
    let bytes = file.format.encode(&format!("{}{gap}{line}{ending}", file.content));
    let bytes =
        bytes.map_err(|letter| failed(format!("its encoding, {}, has no `{letter}`", file.format.name())))?;
    save(&path, &bytes, old.as_deref().map(hash).as_deref()).map_err(|error| failed(error.to_string()))?;
    Ok(named.to_string_lossy().into_owned())
}

impl Session {
    /// The pinned files after an update, if it changes them.
    pub(super) async fn pins_after(
        &self,
        writer: &mut Writer<'_>,
        request: &UpdateSession,
    ) -> Result<Option<Vec<String>>, Problem> {
        if request.add_pins.is_empty() && request.remove_pins.is_empty() {
            return Ok(None);
        }
        let (policy, mut pins) = (self.config(writer).await?.policy.clone(), writer.fold.state.pins.clone());
        let (added, removed) = (request.add_pins.clone(), request.remove_pins.clone());
        let change = move || {
            let real = |name: &String| {
                resolve(Path::new(name)).map_or(name.clone(), |path| path.to_string_lossy().into_owned())
            };
            pins.retain(|pin| removed.iter().all(|name| name != pin && real(name) != *pin));
            for name in &added {
                let (pin, refused) = (real(name), |why: String| {
                    invalid(format!("can't pin {}: {why}", text::head(name, 400)))
                });
                if !Path::new(name).is_absolute() {
                    return Err(refused("it is not an absolute path".to_owned()));
                } else if policy.hides(Path::new(&pin), false) {
                    return Err(refused("it is hidden from the model".to_owned()));
                }
                Text::decode(&load(Path::new(&pin)).map_err(|error| refused(error.to_string()))?)
                    .ok_or_else(|| refused("it is not text".to_owned()))?;
                pins.extend((!pins.contains(&pin)).then_some(pin));
                if pins.len() > MAX_PINS {
                    return Err(ProblemKind::TooLarge
                        .because(format!("a session can have at most {MAX_PINS} pinned files")));
                }
            }
            Ok(pins)
        };
        Ok(Some(unblock(change).await?).filter(|pins| *pins != writer.fold.state.pins))
    }
}
