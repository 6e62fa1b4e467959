//! Only sandboxes on Linux have a sentry.

use std::sync::Arc;

use super::{Halt, Look, Lookout};

pub(crate) enum Sentry {}

impl Sentry {
    pub(crate) fn admit(&self, _job: u64, _lookout: Arc<dyn Lookout>) {
        match *self {}
    }

    pub(crate) fn dismiss(&self, _job: u64) {
        match *self {}
    }

    pub(crate) fn check(&self, _look: Look) -> Result<bool, Halt> {
        match *self {}
    }

    pub(crate) fn has_halted(&self) -> bool {
        match *self {}
    }

    pub(crate) fn is_relieved(&self) -> bool {
        match *self {}
    }
}
