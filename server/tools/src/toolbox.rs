//! What the deferred tools keep for a whole daemon. None of it starts anything until it is used.

use std::path::PathBuf;
use std::sync::Arc;

use coderd_code::lsp;
use coderd_convert::Converter;

use crate::browser::Browsers;

/// One daemon's language servers, browsers and converter.
pub struct Toolbox {
    /// Converts documents. Its program is the daemon's own.
    pub converter: Converter,
    pub(crate) languages: Arc<lsp::Pool>,
    pub(crate) browsers: Arc<Browsers>,
}

impl Toolbox {
    /// `program` and `tag` are as for a shell. Both folders go when the daemon does, and sandboxes may write in the second.
    pub fn new(program: PathBuf, tag: String, private: PathBuf, sandboxed: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            languages: lsp::Pool::new(program.clone(), tag.clone(), sandboxed),
            browsers: Arc::new(Browsers::new(tag, private)),
            converter: Converter { program },
        })
    }

    /// Ends what is kept for a session.
    pub fn forget(&self, session: &coderd_protocol::SessionId) {
        self.browsers.close(session);
    }
}
