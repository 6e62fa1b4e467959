//! HTML as Markdown, PDFs as text, and pictures at a size that providers take.
//!
//! Their parsers panic, recurse and inflate without limit on the wrong input, so none runs in the daemon: each
//! document gets a process of its own, with a cap on its memory and time.

mod charset;
mod picture;

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use charset::decode;
use htmd::options::{BulletListMarker, Options};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

/// The first argument with which the daemon's program converts its standard input. The second is the kind.
pub const FLAG: &str = "--convert";
const MAX_MEMORY: u64 = 1 << 30;
const MAX_SECONDS: u64 = 40;
const MAX_TEXT_BYTES: usize = 16 << 20;
const STACK_BYTES: usize = 64 << 20;
const NOT_CONTENT: [&str; 9] =
    ["script", "style", "noscript", "template", "svg", "canvas", "iframe", "head", "nav"];

/// Whether some bytes start as a PDF does.
pub fn is_pdf(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"%PDF-")
}

/// Runs conversions. An error is a clause that says what is wrong with the document.
#[derive(Clone)]
pub struct Converter {
    /// It must call [`run`] when it is given [`FLAG`].
    pub program: PathBuf,
}

impl Converter {
    /// A PDF's text, with a line `[Page N]` before each page.
    pub async fn pdf(&self, bytes: &[u8]) -> Result<String, String> {
        self.convert("pdf", bytes).await
    }

    /// A page's content as Markdown.
    pub async fn html(&self, html: &str) -> Result<String, String> {
        self.convert("html", html.as_bytes()).await
    }

    /// Scales a picture in base64 down if it is too large, and then gives the width and height that it had.
    pub async fn fit(&self, data: &mut String) -> Result<Option<(u32, u32)>, String> {
        let bytes = BASE64_STANDARD.decode(&*data).map_err(|_| "it is not in base64")?;
        let Some(size) = picture::oversize(&bytes) else { return Ok(None) };
        *data = self.convert("picture", &bytes).await?;
        Ok(Some(size))
    }

    async fn convert(&self, kind: &str, bytes: &[u8]) -> Result<String, String> {
        static AT_ONCE: Semaphore = Semaphore::const_new(4);
        let _turn = AT_ONCE.acquire().await;
        let mut command = tokio::process::Command::new(&self.program);
        command.args([FLAG, kind]).env_clear().kill_on_drop(true);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut child = child.map_err(|error| format!("its converter could not be started: {error}"))?;
        let work = async {
            if let Some(mut input) = child.stdin.take() {
                // If it has died, its status says so.
                let _ = input.write_all(bytes).await;
            }
            child.wait_with_output().await.ok().filter(|output| output.status.code().is_some())
        };
        let output = tokio::time::timeout(Duration::from_secs(3 * MAX_SECONDS), work).await.ok().flatten();
        let output = output.ok_or("it is too large or too deeply nested to convert")?;
        // A parser may have printed remarks of its own before the mark.
        let text = String::from_utf8_lossy(output.stdout.splitn(2, |it| *it == 0).nth(1).unwrap_or_default());
        if output.status.success() { Ok(text.into_owned()) } else { Err(text.into_owned()) }
    }
}

/// The converter's side: prints a zero byte, and then the text or what is wrong.
pub fn run(kind: &str) -> ExitCode {
    coderd_exec::os::limit_self(MAX_MEMORY, MAX_SECONDS);
    let convert = match kind {
        "pdf" => pdf,
        "picture" => picture::scale,
        _ => html,
    };
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        convert(&bytes)
    });
    let (text, code) = match worker.ok().and_then(|worker| worker.join().ok()) {
        Some(Ok(text)) if text.len() <= MAX_TEXT_BYTES => (text, ExitCode::SUCCESS),
        Some(Ok(_)) => (format!("its text is over {} MiB", MAX_TEXT_BYTES >> 20), ExitCode::FAILURE),
        Some(Err(cause)) => (cause, ExitCode::FAILURE),
        None => ("it is damaged, or uses a feature that can't be read".to_owned(), ExitCode::FAILURE),
    };
    write!(std::io::stdout(), "\0{text}")
        .and_then(|()| std::io::stdout().flush())
        .map_or(ExitCode::FAILURE, |()| code)
}

fn pdf(bytes: &[u8]) -> Result<String, String> {
    let unreadable = |error| format!("it is not a readable PDF ({error})");
    let mut document = pdf_extract::Document::load_mem(bytes).map_err(unreadable)?;
    if document.is_encrypted() {
        document.decrypt("").map_err(unreadable)?;
    }
    let pages: Vec<(String, bool)> =
        document.get_pages().into_keys().map(|number| pdf_page(&document, number)).collect();
    if pages.iter().all(|(text, _)| text.trim().is_empty()) {
        return Err("the PDF has no text that can be read: it is damaged, locked, only pictures, or in fonts that can't be read".to_owned());
    }
    let page = |((text, is_whole), number): (&(String, bool), usize)| {
        let gap = if *is_whole {
            ""
        } else {
            "[The rest of this page can't be read, most likely because of its font.]\n"
        };
        format!("[{PAGE}{number}]\n{}\n{gap}", text.trim())
    };
    Ok(pages.iter().zip(1..).map(page).collect())
}

/// As much of a page's text as can be read, and whether that is all of it.
fn pdf_page(document: &pdf_extract::Document, number: u32) -> (String, bool) {
    let mut text = String::new();
    let extract =
        || pdf_extract::output_doc_page(document, &mut pdf_extract::PlainTextOutput::new(&mut text), number);
    let is_whole = matches!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(extract)), Ok(Ok(())));
    (text, is_whole)
}

const PAGE: &str = "Page ";

/// The name of the page that a line of a converted PDF begins, if it begins one.
pub fn page_heading(line: &str) -> Option<&str> {
    let heading = line.strip_prefix('[')?.strip_suffix(']')?;
    if heading.starts_with(PAGE) { Some(heading) } else { None }
}

/// htmd takes a row's `th` cells or its `td` cells, and drops the others. So a row with both gets `td` alone, under a
/// heading that is made for it if the table has none.
fn with_whole_rows(page: &str) -> Result<String, String> {
    let pattern = |it: &str| regex::Regex::new(it).map_err(|error| error.to_string());
    let bound = pattern(r"(?i)<(?:tr|/?table)\b")?;
    let heading = pattern(r"(?i)<(/?)th\b")?;
    let datum = pattern(r"(?i)<td\b")?;
    let starts: Vec<_> =
        [0].into_iter().chain(bound.find_iter(page).map(|it| it.start())).chain([page.len()]).collect();
    let mut whole = String::new();
    let mut is_first = false;
    for part in starts.array_windows().filter_map(|[start, end]| page.get(*start..*end)) {
        let row = if datum.is_match(part) { heading.replace_all(part, "<${1}td") } else { part.into() };
        if is_first && row != part {
            whole += &format!("<tr>{}</tr>", "<th></th>".repeat(datum.find_iter(&row).count()));
        }
        whole += &row;
        is_first = part.get(..3).is_some_and(|it| it.eq_ignore_ascii_case("<ta"));
    }
    Ok(whole)
}

fn html(bytes: &[u8]) -> Result<String, String> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    let converter = htmd::HtmlToMarkdown::builder().options(options).skip_tags(NOT_CONTENT.into()).build();
    let markdown = converter
        .convert(&with_whole_rows(&String::from_utf8_lossy(bytes))?)
        .map_err(|error| error.to_string())?;
    let inlined = regex::Regex::new(r"\(data:[^)\s]{100,}").map_err(|error| error.to_string())?;
    Ok(inlined.replace_all(&markdown, "(data:…").into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_with_a_heading_of_its_own_keeps_every_cell() {
        let cells = |page: &str| super::html(page.as_bytes()).unwrap().replace([' ', '-'], "");
        let plans = "<table><thead><tr><th>Plan<th>Price</thead><tbody><tr><th scope=row>Free<td>0</table>";
        assert_eq!(cells(plans), "|Plan|Price|\n|||\n|Free|0|");
        assert_eq!(
            cells("<table><tr><th>Born<td>1912<tr><th>Died<td>1954</table>"),
            "|||\n|||\n|Born|1912|\n|Died|1954|"
        );
    }
}
