//! A project's own settings, which do nothing until their very bytes are trusted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::Project;
use coderd_protocol::{Problem, ProblemKind};
use coderd_workspace::{hash, load, resolve};

use crate::{Agent, unblock};

#[derive(Clone)]
pub(crate) struct ProjectFile {
    pub(crate) path: PathBuf,
    pub(crate) hash: String,
    bytes: Arc<[u8]>,
}

impl Agent {
    pub(crate) async fn project_file(&self, workspace: &str) -> Option<ProjectFile> {
        let (path, users) = (Path::new(workspace).join(Project::PATH), self.setup.places.settings_file());
        let read = move || {
            let real = resolve(&path).ok().filter(|real| resolve(&users).ok().as_ref() != Some(real))?;
            let bytes = load(&real).ok()?;
            Some(ProjectFile { path, hash: hash(&bytes), bytes: bytes.into() })
        };
        unblock(read).await
    }
}

impl ProjectFile {
    pub(crate) fn parse(&self) -> Result<Project, Problem> {
        Project::parse(&self.path, &self.bytes)
    }

    /// Its settings if it is trusted, and what the user should know is being ignored.
    pub(super) fn heed(&self, trusted: &[String]) -> Result<(Option<Project>, Vec<Problem>), Problem> {
        let ignoring = |what: String| ProblemKind::Settings.because(format!("ignoring {what}"));
        if !trusted.contains(&self.hash) {
            let why = if trusted.is_empty() { "is not trusted" } else { "has changed since it was trusted" };
            let warning = ignoring(format!("{}, which {why}", self.path.display()));
            return Ok((None, vec![warning.advise("`coder trust` shows what it would do.")]));
        }
        let project = self.parse()?;
        let widening = (!project.ignored.is_empty()).then(|| {
            ignoring(format!(
                "{} in {}: a project can only narrow",
                project.ignored.join(", "),
                self.path.display()
            ))
        });
        Ok((Some(project), widening.into_iter().collect()))
    }
}
