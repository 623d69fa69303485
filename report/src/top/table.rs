//! Rows of cells that are safe for a terminal. Plain text is a table of one column.

use fabwrap_diagnose::text::printable;

use crate::page::appearance::{Appearance, Tone};
use crate::page::{Page, fit};

/// Between two columns.
pub const SPACING: u16 = 2;
/// A job's text may be of any length.
const WIDEST_COLUMN: usize = 1000;

#[derive(Clone, Default)]
pub struct Table {
    pub header: Option<Row>,
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Row {
    pub tone: Tone,
    pub cells: Vec<String>,
}

impl Row {
    pub fn new(tone: Tone, cells: &[impl AsRef<str>]) -> Self {
        let cells = cells.iter().map(|it| printable(it.as_ref())).collect();
        Self { tone, cells }
    }
}

impl Table {
    pub fn new(titles: &[&str], rows: impl Iterator<Item = Row>) -> Self {
        Self {
            header: Some(Row::new(Tone::Heading, titles)),
            rows: rows.collect(),
        }
    }

    /// What `write` puts on a page. With `columns`, no row is wider.
    pub fn of_text(columns: Option<usize>, write: impl FnOnce(&mut Page)) -> Self {
        let mut page = Page::new(Appearance {
            columns,
            ..Appearance::default()
        });
        write(&mut page);
        let rows = page.written().iter().flat_map(|(tone, line)| {
            let pieces = fit::chopped(line, columns.unwrap_or(usize::MAX));
            pieces.into_iter().map(|piece| Row::new(*tone, &[piece]))
        });
        Self {
            header: None,
            rows: rows.collect(),
        }
    }

    pub fn line(text: &str) -> Self {
        Self::of_text(None, |page| page.line(0, text))
    }

    pub fn all_rows(&self) -> impl Iterator<Item = &Row> {
        self.header.iter().chain(&self.rows)
    }

    pub fn widths(&self) -> Vec<u16> {
        let width = |column: usize| {
            let cells = self.all_rows().filter_map(|row| row.cells.get(column));
            let widest = cells.map(|cell| fit::width(cell)).max()?;
            Some(widest.min(WIDEST_COLUMN) as u16)
        };
        (0..).map_while(width).collect()
    }

    pub fn width(&self) -> u16 {
        let spaced = self.widths().into_iter().map(|it| it + SPACING);
        spaced.sum::<u16>().saturating_sub(SPACING)
    }
}
