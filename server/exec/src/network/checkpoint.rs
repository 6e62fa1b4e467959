//! Holding what leaves a sandbox until its [sentry](crate::lookout) has checked it.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::lookout::{Look, Sentry};

/// Each read costs one check, so a large upload is read in large pieces.
const PIECE_BYTES: usize = 64 << 10;

/// The sentries of the sandboxes that share one network. Once one has halted, nothing more leaves that network, since a socket
/// may still hold what a killed command wrote.
#[derive(Clone, Default)]
pub(crate) struct Checkpoint(Arc<Mutex<Vec<Arc<Sentry>>>>);

impl Checkpoint {
    pub(crate) fn add(&self, sentry: Arc<Sentry>) {
        let mut sentries = self.0.lock();
        sentries.retain(|it| it.has_halted() || !it.is_relieved());
        sentries.push(sentry);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().iter().any(|it| it.has_halted())
    }

    /// Fails unless all that has been read from the sandboxes may be passed on.
    pub(super) async fn pass(&self) -> io::Result<()> {
        let sentries = self.0.lock().clone();
        for sentry in sentries {
            crate::unblock(move || sentry.check(Look::Thorough))
                .await
                .map_err(|halt| io::Error::other(halt.0))?;
        }
        Ok(())
    }

    /// Joins two connections until both have ended. What comes from the first is checked.
    pub(super) async fn splice(&self, mut inner: TcpStream, mut outer: TcpStream) -> io::Result<()> {
        inner.set_nodelay(true).and_then(|()| outer.set_nodelay(true))?;
        let (mut from_inner, mut to_inner) = inner.split();
        let (mut from_outer, mut to_outer) = outer.split();
        let outward = async {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            while from_inner.read_buf(&mut piece).await? > 0 {
                self.pass().await?;
                to_outer.write_all(&piece).await?;
                piece.clear();
            }
            to_outer.shutdown().await
        };
        let inward = async {
            tokio::io::copy(&mut from_outer, &mut to_inner).await?;
            to_inner.shutdown().await
        };
        tokio::try_join!(outward, inward).map(drop)
    }
}
