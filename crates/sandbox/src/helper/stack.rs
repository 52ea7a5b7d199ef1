//! Edits the stack of a traced program that has been loaded and has not yet run.
//!
//! From the stack pointer upwards it holds the argument count, the pointers to the arguments, a null pointer, the
//! pointers to the variables, a null pointer, and the auxiliary vector. The strings come after those.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub const WORD_BYTES: u64 = 8;
const STACK_ALIGNMENT: usize = 16;

type Word = [u8; WORD_BYTES as usize];

pub struct InitialStack {
    memory: File,
    address: u64,
    /// Everything from the argument count to the end of the auxiliary vector.
    words: Vec<Word>,
    pub argument_count: usize,
    /// Each `NAME=VALUE` entry, with its terminator.
    variables: Vec<Vec<u8>>,
}

/// Returns the path that was passed to `execve`, which for a script is not that of the executable.
pub fn read_executed_path(process_directory: &str) -> io::Result<PathBuf> {
    let auxiliary_vector = fs::read(format!("{process_directory}/auxv"))?;
    let mut entries = auxiliary_vector.as_chunks::<{ size_of::<Word>() }>().0.as_chunks().0.iter();
    let [_, address] = entries.find(|[key, _]| *key == libc::AT_EXECFN.to_ne_bytes()).ok_or(io::ErrorKind::NotFound)?;
    let mut bytes = [0; libc::PATH_MAX as usize];
    File::open(format!("{process_directory}/mem"))?.read_at(&mut bytes, u64::from_ne_bytes(*address))?;
    Ok(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?.to_bytes()).into())
}

impl InitialStack {
    /// `process_directory` is the process's directory in `/proc`, and `address` is its stack pointer.
    pub fn read(process_directory: &str, address: u64) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("{process_directory}/mem"))?;
        let environment = fs::read(format!("{process_directory}/environ"))?;
        let variables = Vec::from_iter(environment.split_inclusive(|byte| *byte == 0).map(Vec::from));
        let auxiliary_word_count = fs::read(format!("{process_directory}/auxv"))?.len() / size_of::<Word>();
        let mut count = Word::default();
        memory.read_exact_at(&mut count, address)?;
        let argument_count = usize::from_ne_bytes(count);
        let mut words = vec![Word::default(); argument_count + variables.len() + 3 + auxiliary_word_count];
        memory.read_exact_at(words.as_flattened_mut(), address)?;
        Ok(Self { memory, address, words, argument_count, variables })
    }

    /// Writes a vector of `prefix`, the arguments and the variables that satisfy `is_kept`, with a null pointer on each
    /// side. Returns the addresses of the first string of `prefix` and of the vector. The program cannot run afterwards.
    pub fn write_argument_vector(&self, prefix: &[&[u8]], is_kept: impl Fn(&[u8]) -> bool) -> io::Result<(u64, u64)> {
        let vector_address = self.address - (prefix.len() as u64 + 1) * WORD_BYTES;
        let text_address = vector_address - prefix.iter().map(|text| text.len() as u64 + 1).sum::<u64>();
        let (mut bytes, mut vector) = (Vec::new(), vec![Word::default()]);
        for argument in prefix {
            vector.push((text_address + bytes.len() as u64).to_ne_bytes());
            bytes.extend(argument.iter().chain(&[0]));
        }
        vector.extend(&self.words[1..=self.argument_count]);
        let variables = self.words[self.argument_count + 2..].iter().zip(&self.variables);
        vector.extend(variables.filter(|(_, entry)| is_kept(entry)).map(|(pointer, _)| pointer));
        vector.push(Word::default());
        bytes.extend(vector.as_flattened());
        self.memory.write_all_at(&bytes, text_address)?;
        Ok((text_address, vector_address + WORD_BYTES))
    }

    /// Moves the variables that satisfy `is_moved` out of the range that `/proc/PID/environ` shows. The program still
    /// has them. Returns its new stack pointer.
    pub fn relocate_variables(mut self, is_moved: impl Fn(&[u8]) -> bool) -> io::Result<u64> {
        let moved = Vec::from_iter(self.variables.iter().enumerate().filter(|(_, entry)| is_moved(entry)));
        let shift = moved.iter().map(|(_, entry)| entry.len()).sum::<usize>().next_multiple_of(STACK_ALIGNMENT);
        let new_address = self.address - shift as u64;
        // The words move down, and the strings go in the gap that this leaves above them.
        let (text_address, mut text) = (new_address + self.words.len() as u64 * WORD_BYTES, Vec::<u8>::new());
        for (index, entry) in moved {
            let new_pointer = (text_address + text.len() as u64).to_ne_bytes();
            let old_pointer = std::mem::replace(&mut self.words[self.argument_count + 2 + index], new_pointer);
            self.memory.write_all_at(&vec![0; entry.len()], u64::from_ne_bytes(old_pointer))?;
            text.extend(entry);
        }
        self.memory.write_all_at(&[self.words.as_flattened(), &text].concat(), new_address)?;
        Ok(new_address)
    }
}
