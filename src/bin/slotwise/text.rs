//! Users' text on its way in from files and out to a terminal.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most that is read of a file that is held in memory whole.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The encoding that a file's byte order mark names, if it has one.
pub(crate) type ByteOrderMark = Option<&'static Encoding>;

/// Opens a file, or standard input for `-`, as UTF-8 in which every line ends in a line feed.
/// A byte order mark selects the encoding, and bytes that are not UTF-8 are passed on as they are.
pub(crate) fn open(path: &Path) -> Result<impl Read + use<>> {
    Ok(decoded(bytes_of(path)?))
}

/// Reads the whole of a small text file, as [`open`] gives it.
pub(crate) fn read(path: &Path) -> Result<String> {
    Ok(read_marked(path)?.0)
}

/// Like [`read`], with the encoding that a byte order mark named, for a format in which one does harm.
pub(crate) fn read_marked(path: &Path) -> Result<(String, ByteOrderMark)> {
    let name = name_of(path);
    let mut bytes = Vec::new();
    let mut source = bytes_of(path)?.take(MAX_FILE_BYTES + 1);
    source.read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over the limit of 16 MiB");
    let text = io::read_to_string(decoded(bytes.as_slice())).ok();
    let text = text.with_context(|| format!("{name} is not UTF-8 text; save it as UTF-8"))?;
    Ok((text, Encoding::for_bom(&bytes).map(|(encoding, _)| encoding)))
}

/// The text as a program sees it that does not skip a mark.
pub(crate) fn with_mark(text: &str, mark: ByteOrderMark) -> String {
    mark.map(|_| '\u{feff}').into_iter().chain(text.chars()).collect()
}

/// The one place where bytes become text.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    LineFeeds { text, is_after_return: false }
}

/// Turns CR LF, and a lone CR, into LF.
struct LineFeeds<R> {
    text: R,
    is_after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.text.read(buffer)?;
            if read == 0 || !(self.is_after_return || buffer[..read].contains(&b'\r')) {
                return Ok(read);
            }
            let mut kept = 0;
            for at in 0..read {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.is_after_return && byte == b'\n'));
                self.is_after_return = byte == b'\r';
            }
            // Zero would mean the end of the file.
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// What a message calls the file.
pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// A file, or standard input for `-`, before it is decoded.
pub(crate) fn bytes_of(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?))
}

/// Whether a terminal would obey this character instead of showing it.
pub(crate) fn is_obeyed(character: char) -> bool {
    let sets_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || sets_direction
}

/// Spells out the characters that a terminal would obey instead of showing.
pub(crate) fn printable(text: &str) -> String {
    if text.bytes().all(|it| matches!(it, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_obeyed(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Writes a message, such as a `warning`, to standard error.
pub(crate) fn tell(level: &str, message: &str) {
    let lines: Vec<_> = message.split('\n').map(printable).collect();
    // With standard error closed there is nowhere left to report to.
    let _ = writeln!(io::stderr(), "{level}: {}", lines.join("\n"));
}

/// One word of a command that is shown, to be pasted into a shell.
pub(crate) fn shell_word(word: &str) -> String {
    let word = printable(word);
    if !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "/._-,=".contains(it)) {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The first few of a list, joined by commas, and a count of the rest.
pub(crate) fn first_few<T>(
    mut items: impl Iterator<Item = T>,
    show: impl Fn(T) -> String,
) -> String {
    let shown = Vec::from_iter(items.by_ref().take(12).map(show)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Such as `1 job` or `2 jobs`.
pub(crate) fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Writes a value to standard output as JSON that is safe to show on a terminal.
pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        // A bare line feed is layout. The others occur only in strings, where an escape reads back
        // as the same character.
        if is_obeyed(character) && character != '\n' {
            write!(shown, "\\u{:04x}", u32::from(character))?;
        } else {
            shown.push(character);
        }
    }
    Ok(writeln!(io::stdout(), "{shown}")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_are_the_same_wherever_a_read_stops() {
        let bytes = b"one\r\n\r\ntwo\r\rthree\n\r\n";
        for cut in 0..bytes.len() {
            let pieces = bytes[..cut].chain(&bytes[cut..=cut]).chain(&bytes[cut + 1..]);
            assert_eq!(io::read_to_string(decoded(pieces)).unwrap(), "one\n\ntwo\n\nthree\n\n");
        }
    }
}
