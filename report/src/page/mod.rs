//! Text for people.

pub mod appearance;
pub mod fit;

use fabwrap_diagnose::text::printable;

use appearance::{Appearance, COLUMNS, Tone};

const LABEL_INDENT: usize = 2;
const LABEL_WIDTH: usize = 10;
/// Sets the rest of a broken line apart from the next line.
const HANGING: usize = 2;

/// Every line goes through here, so none can carry a job's control characters.
#[derive(Default)]
pub struct Page {
    pub appearance: Appearance,
    written: Vec<(Tone, String)>,
}

impl Page {
    pub fn new(appearance: Appearance) -> Self {
        let written = Vec::new();
        Self {
            appearance,
            written,
        }
    }

    pub fn for_stdout() -> Self {
        Self::new(Appearance::of(&std::io::stdout()))
    }

    pub fn written(&self) -> &[(Tone, String)] {
        &self.written
    }

    pub fn finish(self) -> String {
        let lines = self.written.iter();
        String::from_iter(lines.map(|(tone, line)| self.appearance.paint(*tone, line) + "\n"))
    }

    /// How many rows of a screen it takes.
    pub fn rows(&self) -> usize {
        let columns = self.appearance.columns.unwrap_or(COLUMNS);
        let rows = |(_, line): &(_, String)| fit::width(line).div_ceil(columns).max(1);
        self.written.iter().map(rows).sum()
    }

    pub fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.toned(indent, Tone::Plain, text);
    }

    pub fn toned(&mut self, indent: usize, tone: Tone, text: impl AsRef<str>) {
        self.write(&" ".repeat(indent), HANGING, tone, text.as_ref());
    }

    pub fn lines(&mut self, indent: usize, lines: impl IntoIterator<Item: AsRef<str>>) {
        lines.into_iter().for_each(|line| self.line(indent, line));
    }

    /// After an empty line.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.toned(0, Tone::Heading, text);
    }

    /// Lines under a heading, or nothing if there are none.
    pub fn list(&mut self, heading: impl AsRef<str>, lines: Vec<String>) {
        if !lines.is_empty() {
            self.heading(heading);
            self.lines(2, lines);
        }
    }

    pub fn gap(&mut self) {
        if !self.written.is_empty() {
            self.written.push((Tone::Plain, String::new()));
        }
    }

    /// With the label before the first line only.
    pub fn labelled(&mut self, label: &str, lines: impl IntoIterator<Item: AsRef<str>>) {
        for (index, line) in lines.into_iter().enumerate() {
            let label = if index == 0 { label } else { "" };
            self.write(&margin(label), HANGING, Tone::Plain, line.as_ref());
        }
    }

    /// Running text, in which a broken line needs no mark.
    pub fn paragraph(&mut self, label: &str, text: &str) {
        self.write(&margin(label), 0, Tone::Plain, text);
    }

    /// A line to be pasted, under a labelled one. It is never broken, and moves left to fit.
    pub fn command(&mut self, command: &str) {
        let command = printable(command);
        let room = self.appearance.columns.unwrap_or(usize::MAX);
        let indent = room.saturating_sub(fit::width(&command));
        let indent = indent.clamp(LABEL_INDENT, LABEL_INDENT + LABEL_WIDTH);
        self.written
            .push((Tone::Plain, format!("{:indent$}{command}", "")));
    }

    fn write(&mut self, margin: &str, hanging: usize, tone: Tone, text: &str) {
        let text = printable(text);
        let indent = margin.len() + hanging;
        let rows = match self.appearance.columns {
            Some(columns) => {
                let [first, later] = [margin.len(), indent].map(|it| columns.saturating_sub(it));
                fit::wrapped(text.trim_end(), first, later)
            }
            None => vec![text],
        };
        for (index, row) in rows.iter().enumerate() {
            let line = match index {
                0 => format!("{margin}{row}"),
                _ => format!("{:indent$}{row}", ""),
            };
            self.written.push((tone, line.trim_end().into()));
        }
    }
}

fn margin(label: &str) -> String {
    let width = LABEL_WIDTH - 1;
    format!("{:LABEL_INDENT$}{:<width$} ", "", printable(label))
}
