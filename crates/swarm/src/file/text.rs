//! The text files that people write: swarm files, prompts and lists of items.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

/// Bytes in one such file.
const MOST_BYTES: u64 = 16 << 20;

/// A file's text, with no byte order mark and with line feeds alone between its lines.
pub(super) struct Text {
    pub path: PathBuf,
    pub text: String,
}

impl Text {
    /// The path `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).with_path("read", path)?)
        };
        source.take(MOST_BYTES + 1).read_to_end(&mut bytes).with_path("read", path)?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(Error::Invalid(format!("{} is larger than {} MB", path.display(), MOST_BYTES >> 20)));
        }
        let bad_byte = str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
        if let Some(offset) = bad_byte.or_else(|| bytes.iter().position(|byte| *byte == 0)) {
            let message = "this is not UTF-8 text; save the file as UTF-8".into();
            return Err(Error::File { path: path.into(), line: line_at(&bytes, offset), message });
        }
        let text =
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Ok(Self { path: path.into(), text })
    }

    /// The line that holds this byte.
    pub fn line(&self, offset: usize) -> &str {
        self.text.lines().nth(line_at(self.text.as_bytes(), offset) - 1).unwrap_or_default()
    }

    pub fn error(&self, at: Range<usize>, message: impl Into<String>) -> Error {
        Error::File { path: self.path.clone(), line: line_at(self.text.as_bytes(), at.start), message: message.into() }
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// The lines of a file that are not blank, without the white space around them.
pub fn read_items(path: &Path) -> Result<Vec<String>> {
    Ok(Text::read(path)?.text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect())
}
