//! Server-sent events. Unlike the crates for this, it has a size limit, skips lines that it doesn't know,
//! and allocates nothing for each event.

/// The longest event.
const MAX_EVENT_BYTES: usize = 16 << 20;

/// An event is over the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong;

/// Takes bytes as they come, and gives the `data` of each whole event. Both APIs repeat the event's name
/// in its data, so the other fields are ignored.
#[derive(Default)]
pub(crate) struct Decoder {
    partial: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Decoder {
    pub(crate) fn feed<E: From<TooLong>>(
        &mut self,
        mut bytes: &[u8],
        mut on_data: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let second_half_of_crlf = self.after_cr && end == 0 && bytes[0] == b'\n';
            self.after_cr = bytes[end] == b'\r';
            self.partial.extend_from_slice(&bytes[..end]);
            bytes = &bytes[end + 1..];
            let line = self.partial.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&self.partial);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            } else if line.is_empty() && !second_half_of_crlf {
                match self.data.trim_ascii() {
                    [] => {}
                    data => on_data(data)?,
                }
                self.data.clear();
            }
            self.partial.clear();
        }
        self.after_cr &= bytes.is_empty();
        self.partial.extend_from_slice(bytes);
        if self.partial.len() + self.data.len() > MAX_EVENT_BYTES { Err(TooLong.into()) } else { Ok(()) }
    }
}
