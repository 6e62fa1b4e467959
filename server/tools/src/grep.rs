//! `grep`: lines by regular expression, on ripgrep's crates.

use std::io;

use coderd_protocol::text;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::call::Tool;
use crate::walk::{self, Found};
use crate::{Action, Context, Failure, Outcome, Plan};

const MAX_LINES: usize = 300;
const MAX_LINE_BYTES: usize = 300;
const MAX_CONTEXT: usize = 20;
/// A file with a longer line than this is searched only up to it.
const MAX_BUFFER: usize = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grep {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    context: usize,
    #[serde(default)]
    files_only: bool,
}

impl Tool for Grep {
    const NAME: &str = "grep";
    const DESCRIPTION: &str =
        "Search file contents for a regex (ripgrep syntax). Skips ignored and binary files.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"pattern":{"type":"string"},"path":{"type":"string"},"#,
        r#""glob":{"type":"string","description":"Only these files"},"ignore_case":{"type":"boolean"},"#,
        r#""context":{"type":"integer"},"files_only":{"type":"boolean"}},"required":["pattern"]}"#,
    );
    const READS_ONLY: bool = true;
    type Arguments = Self;

    fn plan(grep: Self, context: &Context) -> Result<Plan, Failure> {
        let regex = RegexMatcherBuilder::new()
            .case_insensitive(grep.ignore_case)
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&grep.pattern);
        let regex = regex.map_err(|error| {
            Failure::invalid(format!(
                "The pattern is not a valid regex: {error}\nPut \\ before characters that you mean literally."
            ))
        })?;
        let only = grep.glob.as_deref().filter(|glob| !glob.is_empty()).map(walk::matcher).transpose()?;
        let (root, context) = (context.locate(grep.path.as_deref().unwrap_or(""))?, context.clone());
        let (around, files_only) = (grep.context.min(MAX_CONTEXT), grep.files_only);
        let limit = context.settings.timeouts.grep;
        let search = Action::blocking(grep.pattern, root.read_access(), move |cancel| {
            let visitor = || {
                let mut builder = SearcherBuilder::new();
                builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_BUFFER));
                let mut searcher = builder.before_context(around).after_context(around).build();
                let (regex, context) = (regex.clone(), &context);
                move |entry: &ignore::DirEntry| {
                    let name = context.show(entry.path());
                    let mut sink = Collector {
                        name,
                        masker: &context.masker,
                        files_only,
                        cancel,
                        found: Found::default(),
                    };
                    if entry.file_type().is_some_and(|kind| kind.is_file())
                        && let Ok(file) = coderd_workspace::open(entry.path())
                    {
                        // A file that can't be read has no matches, and must not hide those of the others.
                        let _ = searcher.search_file(&regex, &file, &mut sink);
                    }
                    sink.found
                }
            };
            let listing = context.search(&root, only.as_ref(), MAX_LINES, cancel, visitor)?;
            Ok(Outcome::text(listing.render("matches")))
        });
        Ok(Plan::Act(search.within(limit)))
    }
}

struct Collector<'a> {
    name: String,
    masker: &'a coderd_config::Masker,
    files_only: bool,
    cancel: &'a CancellationToken,
    found: Found,
}

impl Collector<'_> {
    fn keep(&mut self, number: Option<u64>, separator: char, line: &[u8]) -> io::Result<bool> {
        if self.found.lines.len() <= MAX_LINES && !self.files_only {
            // Masked before it is cut, since the start of a secret is not known for one.
            let line =
                String::from_utf8_lossy(line.get(..MAX_LINE_BYTES + 4096).unwrap_or(line).trim_ascii_end());
            let line = self.masker.mask(&line);
            let cut = if line.len() > MAX_LINE_BYTES { "…" } else { "" };
            let (name, number, shown) = (&self.name, number.unwrap_or(0), text::head(&line, MAX_LINE_BYTES));
            self.found.lines.push(format!("{name}{separator}{number}{separator}{shown}{cut}"));
        }
        Ok(!self.cancel.is_cancelled())
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.found.count += 1;
        if self.files_only {
            self.found.lines.push(self.name.clone());
            return Ok(false);
        }
        self.keep(line.line_number(), ':', line.bytes())
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.keep(line.line_number(), '-', line.bytes())
    }
}
