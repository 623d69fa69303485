//! What an output stream can show: its size, and whether it takes colour.

use std::env;
use std::io::IsTerminal;
use std::os::fd::AsFd;

use anstyle::{AnsiColor, Style};
use fabwrap_diagnose::Level;

/// Where no terminal says otherwise.
pub const COLUMNS: usize = 80;
const ROWS: usize = 24;
/// Below this, breaking lines at words does more harm than good.
const FEWEST_COLUMNS: usize = 40;

/// The default is that of a file or a pipe, whose lines stay whole for `grep`.
#[derive(Clone, Copy, Default)]
pub struct Appearance {
    pub has_colour: bool,
    /// Lines are broken to fit so many.
    pub columns: Option<usize>,
    pub terminal_rows: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Of(Level),
}

impl Appearance {
    pub fn of(stream: &(impl AsFd + IsTerminal)) -> Self {
        if !stream.is_terminal() {
            return Self::default();
        }
        let (columns, rows) = match rustix::termios::tcgetwinsize(stream) {
            Ok(size) if size.ws_col > 0 => (size.ws_col.into(), size.ws_row.into()),
            _ => (COLUMNS, ROWS),
        };
        Self {
            has_colour: wants_colour(),
            columns: Some(columns.max(FEWEST_COLUMNS)),
            terminal_rows: Some(rows),
        }
    }

    /// The rows of one screen, less one for the prompt.
    pub fn screen_rows(self) -> usize {
        self.terminal_rows.unwrap_or(ROWS).max(ROWS) - 1
    }

    pub fn paint(self, tone: Tone, text: &str) -> String {
        let style = match tone {
            _ if !self.has_colour => return text.into(),
            Tone::Plain => return text.into(),
            Tone::Heading => Style::new(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Of(Level::Cause) => AnsiColor::Red.on_default(),
            Tone::Of(Level::Suspect) => AnsiColor::Yellow.on_default(),
            Tone::Of(Level::Note) => AnsiColor::Cyan.on_default(),
        };
        let style = style.bold();
        format!("{style}{text}{style:#}")
    }
}

fn wants_colour() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb()
}

/// Whether the terminal is said to know no escape sequences.
pub fn is_dumb() -> bool {
    env::var_os("TERM").is_some_and(|name| name == "dumb")
}
