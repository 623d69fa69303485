//! What the user looks at, and how keys change that.

use std::path::Path;
use std::time::Instant;

use fabwrap_diagnose::text::printable;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::snapshot::Snapshot;

const SIDEWAYS: isize = 16;

#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Tab {
    Overview,
    Findings,
    Ranks,
    Pairs,
    Dump,
}

pub const TABS: &[Tab] = <Tab as strum::VariantArray>::VARIANTS;

pub enum Action {
    Quit,
    Dump,
    Suspend,
    Redraw,
}

pub struct View {
    pub name: String,
    pub has_colour: bool,
    pub snapshot: Option<Snapshot>,
    /// When the snapshot came, or when the wait for the first began.
    pub read_at: Instant,
    pub tab: Tab,
    /// The first visible row and column. Drawing clamps them to the content.
    pub top: usize,
    pub left: usize,
    pub visible_rows: usize,
    /// Only ranks and pairs that have this text are shown.
    pub filter: String,
    pub is_typing: bool,
    pub is_dumping: bool,
    /// Shown until the next key.
    pub notice: Option<String>,
}

impl View {
    pub fn new(folder: &Path, has_colour: bool) -> Self {
        let name = folder.file_name().unwrap_or(folder.as_os_str());
        Self {
            name: printable(&name.to_string_lossy()),
            has_colour,
            snapshot: None,
            read_at: Instant::now(),
            tab: Tab::Overview,
            top: 0,
            left: 0,
            visible_rows: 1,
            filter: String::new(),
            is_typing: false,
            is_dumping: false,
            notice: None,
        }
    }

    pub fn take(&mut self, snapshot: Snapshot) {
        (self.snapshot, self.read_at) = (Some(snapshot), Instant::now());
    }

    pub fn note_dump(&mut self, outcome: Result<(), String>) {
        self.is_dumping = false;
        match outcome {
            Ok(()) => self.open(Tab::Dump),
            Err(why) => self.notice = Some(printable(&why)),
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.notice = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => Some(Action::Quit),
                KeyCode::Char('z') => Some(Action::Suspend),
                KeyCode::Char('l') => Some(Action::Redraw),
                _ => None,
            };
        }
        if self.is_typing {
            self.type_filter(key.code);
            return None;
        }
        let page = self.visible_rows as isize;
        match key.code {
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Char('d') if !self.is_dumping => {
                self.is_dumping = true;
                return Some(Action::Dump);
            }
            KeyCode::Char(digit @ '1'..='5') => self.open(TABS[digit as usize - '1' as usize]),
            KeyCode::Tab => self.turn(1),
            KeyCode::BackTab => self.turn(TABS.len() - 1),
            KeyCode::Char('/') => {
                if self.tab != Tab::Pairs {
                    self.open(Tab::Ranks);
                }
                self.filter.clear();
                self.is_typing = true;
            }
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1, 0),
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1, 0),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(page, 0),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll(-page, 0),
            KeyCode::End | KeyCode::Char('G') => self.scroll(isize::MAX, 0),
            KeyCode::Home | KeyCode::Char('g') => (self.top, self.left) = (0, 0),
            KeyCode::Right | KeyCode::Char('l') => self.scroll(0, SIDEWAYS),
            KeyCode::Left | KeyCode::Char('h') => self.scroll(0, -SIDEWAYS),
            _ => {}
        }
        None
    }

    fn type_filter(&mut self, key: KeyCode) {
        self.top = 0;
        match key {
            KeyCode::Char(letter) => self.filter += &printable(&letter.to_string()),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter => self.is_typing = false,
            _ => {}
        }
    }

    fn open(&mut self, tab: Tab) {
        (self.tab, self.top, self.left) = (tab, 0, 0);
    }

    fn turn(&mut self, steps: usize) {
        self.open(TABS[(self.tab as usize + steps) % TABS.len()]);
    }

    fn scroll(&mut self, down: isize, right: isize) {
        self.top = self.top.saturating_add_signed(down);
        self.left = self.left.saturating_add_signed(right);
    }
}
