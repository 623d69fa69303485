//! What is recorded of a command line.

use std::ffi::OsString;

use fabwrap_record::log::Launcher;
use fabwrap_record::secrets;

pub fn of_launch(words: &[OsString], _kind: Launcher, _records_arguments: bool) -> Vec<String> {
    secrets::mask_command(words.iter().map(|word| word.to_string_lossy()))
}
