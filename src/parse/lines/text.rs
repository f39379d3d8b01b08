//! Turns the bytes of a saved file into plain text.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 0x08];
const ESCAPE: u8 = 0x1b;
/// The first byte of a no-break space in UTF-8.
const NO_BREAK_SPACE_START: u8 = 0xc2;

/// Decompresses gzip, and converts text that starts with a byte order mark to UTF-8. Other bytes
/// are unchanged, so the input may be binary.
pub(crate) fn decoded<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(3).read_to_end(&mut magic)?;
    let is_gzip = magic == GZIP_MAGIC;
    let mut input: Box<dyn Read> = Box::new(Cursor::new(magic).chain(input));
    if is_gzip {
        input = Box::new(AllowTruncation(MultiGzDecoder::new(input)));
    }
    let text = DecodeReaderBytes::new(input);
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, text)))
}

/// Reads a truncated gzip file up to the cut, instead of failing there.
struct AllowTruncation<R>(R);

impl<R: Read> Read for AllowTruncation<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        }
    }
}

/// Decodes one line, with U+FFFD for invalid bytes. Removes terminal escapes and the NULs that
/// `copytruncate` leaves in a log, and replaces the no-break spaces of text copied from a web page.
pub(crate) fn plain_text(line: &[u8]) -> Cow<'_, str> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
    if memchr::memchr3(ESCAPE, 0, NO_BREAK_SPACE_START, line).is_none() {
        return text;
    }
    // Buildkite starts each line with `ESC _ ... BEL`. anstream accepts BEL as the terminator only
    // after `ESC ]`, and would drop the whole line.
    let text = text.replace("\x1b_", "\x1b]").replace('\u{a0}', " ");
    anstream::adapter::strip_str(&text).collect()
}
