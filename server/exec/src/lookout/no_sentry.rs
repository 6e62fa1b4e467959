//! Only Linux has sandboxes that can be given more mounts.

use std::sync::Arc;

use super::{Halt, Lookout};

pub(crate) enum Sentry {}

impl Sentry {
    pub(crate) fn admit(&self, _job: u64, _lookout: Arc<dyn Lookout>) {
        match *self {}
    }

    pub(crate) fn dismiss(&self, _job: u64) {
        match *self {}
    }

    pub(crate) fn check(&self) -> Result<(), Halt> {
        match *self {}
    }

    pub(crate) fn has_halted(&self) -> bool {
        match *self {}
    }

    pub(crate) fn is_relieved(&self) -> bool {
        match *self {}
    }
}
