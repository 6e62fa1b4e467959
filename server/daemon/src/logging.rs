//! The daemon's diagnostic log: owner-only, rotated by size, and without prompts, output or keys.

use std::path::Path;
use std::sync::Mutex;

use coderd_exec::os;
use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;

const FILE_BYTES: usize = 4 << 20;
const OLD_FILES: usize = 3;

pub(crate) fn init(path: &Path, level: Option<&str>, also_to_stderr: bool) -> std::io::Result<()> {
    path.parent().map(os::private_dir).transpose()?;
    let mut options = os::private_options();
    options.append(true);
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    let file = Mutex::new(FileRotate::new(
        path,
        AppendCount::new(OLD_FILES),
        limit,
        Compression::None,
        Some(options),
    ));
    let writer =
        if also_to_stderr { BoxMakeWriter::new(file.and(std::io::stderr)) } else { BoxMakeWriter::new(file) };
    let parsed = level.map_or(Ok(Level::INFO), str::parse);
    // Libraries stay quiet at any level, since theirs would show requests and headers.
    let filter = Targets::new().with_target("coderd", *parsed.as_ref().unwrap_or(&Level::INFO));
    let layer =
        tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(layer).with(filter).init();
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}\n{}", std::backtrace::Backtrace::capture())
    }));
    if parsed.is_err() {
        tracing::warn!("CODERD_LOG is not one of error, warn, info, debug and trace; using info");
    }
    Ok(())
}
