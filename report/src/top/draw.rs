//! Lays a view out on a screen of any size.

use std::time::Duration;

use fabwrap_diagnose::{Level, text};
use fabwrap_record::log::Time;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Widget};

use super::LONGEST_PAUSE;
use super::snapshot::Snapshot;
use super::table::{Row, SPACING, Table};
use super::view::{TABS, Tab, View};
use crate::page::appearance::Tone;
use crate::text::{finding, verdict};

/// Several heartbeats of a node.
const SILENCE: Duration = Duration::from_secs(10);
/// A shorter screen has no row to spare for the tabs and the keys.
const FEWEST_ROWS: u16 = 8;
const KEYS: &str = "q quit  d dump  tab or 1-5 view  arrows scroll  / filter";

pub fn draw(frame: &mut Frame, view: &mut View) {
    let bar = Constraint::Length((frame.area().height >= FEWEST_ROWS).into());
    let parts = [Constraint::Length(1), bar, Constraint::Fill(1), bar];
    let [title, tabs, body, keys] = Layout::vertical(parts).areas(frame.area());

    let snapshot = view.snapshot.take();
    let content = snapshot
        .as_ref()
        .map(|it| content(view, it, body.width.into(), body.height.into()));
    let (tables, place) = content.unwrap_or_default();
    view.snapshot = snapshot;
    draw_tables(frame.buffer_mut(), body, view, &tables);

    frame.render_widget(title_line(view), title);
    frame.render_widget(tab_line(view, place), tabs);
    frame.render_widget(key_line(view), keys);
}

/// One below the other. They are drawn at their full width, and the screen shows a part of that.
fn draw_tables(screen: &mut Buffer, body: Rect, view: &mut View, tables: &[Table]) {
    let width = tables.iter().map(Table::width).fold(body.width, Ord::max);
    let mut free = Rect::new(0, 0, width, body.height);
    let mut whole = Buffer::empty(free);
    for table in tables {
        let rows = table
            .all_rows()
            .map(|row| widgets::Row::new(row.cells.clone()).style(style(view, row.tone)));
        let widget = widgets::Table::new(rows, table.widths());
        widget.column_spacing(SPACING).render(free, &mut whole);
        let used = table.all_rows().count().min(free.height.into()) as u16;
        (free.y, free.height) = (free.y + used, free.height - used);
    }
    view.left = view.left.min((width - body.width).into());
    for at in body.positions() {
        screen[at] = whole[(at.x - body.x + view.left as u16, at.y - body.y)].clone();
    }
}

/// The visible rows, and their position, as in `1-20 of 512`.
fn content(
    view: &mut View,
    snapshot: &Snapshot,
    columns: usize,
    height: usize,
) -> (Vec<Table>, String) {
    let (table, filter) = match view.tab {
        Tab::Overview => return (overview(snapshot, columns, height), String::new()),
        Tab::Findings => (&findings(snapshot, columns), ""),
        Tab::Ranks => (&snapshot.ranks, view.filter.as_str()),
        Tab::Pairs => (&snapshot.pairs, view.filter.as_str()),
        Tab::Dump => (&snapshot.dump, ""),
    };
    let has_filter = |row: &&Row| row.cells.iter().any(|cell| cell.contains(filter));
    let all = Vec::from_iter(table.rows.iter().filter(has_filter));
    let header = table.header.clone();
    view.visible_rows = height.saturating_sub(header.iter().len()).max(1);
    view.top = view.top.min(all.len().saturating_sub(view.visible_rows));
    let end = all.len().min(view.top + view.visible_rows);
    let place = match [view.top + 1, end, all.len()].map(|it| text::thousands(it as u64)) {
        _ if all.is_empty() => "none".into(),
        [first, last, total] => format!("{first}-{last} of {total}"),
    };
    let rows = all[view.top..end].iter().map(|&row| row.clone()).collect();
    (vec![Table { header, rows }], place)
}

fn findings(Snapshot { verdict, .. }: &Snapshot, columns: usize) -> Table {
    Table::of_text(Some(columns), |page| {
        verdict.write_findings(page);
        verdict::write_job_summary(page, "job", &verdict.job_summary);
    })
}

/// The first rows of the findings, the ranks and the pairs, which share the height.
fn overview(snapshot: &Snapshot, columns: usize, height: usize) -> Vec<Table> {
    let verdict = &snapshot.verdict;
    let headlines = Table::of_text(Some(columns), |page| {
        verdict.write_headline(page);
        for finding in verdict.findings.iter().take(height) {
            finding::write_headline(page, finding);
            let symptoms = Some(&finding.symptoms).filter(|it| !it.is_empty());
            page.labelled("symptoms", symptoms.map(finding::tally));
        }
    });
    let mut tables = cut(&headlines, (height / 3).max(2), 2);
    if let gaps @ 1.. = verdict.job_summary.not_seen.len() {
        let words = format!("{} not seen: press 2", text::count(gaps, "thing"));
        tables.push(Table::of_text(None, |page| {
            page.toned(0, Tone::Of(Level::Note), words)
        }));
    }
    let mut rest = vec![(&snapshot.pairs, 4), (&snapshot.groups, 3)];
    rest.retain(|(table, _)| !table.rows.is_empty());
    while let Some((table, key)) = rest.pop() {
        let used = tables.iter().flat_map(Table::all_rows).count();
        let share = height.saturating_sub(used) / (rest.len() + 1);
        tables.extend((share > 4).then(|| Table::line("")));
        let room = share.saturating_sub(1 + usize::from(share > 4));
        tables.extend(cut(table, room.max(1), key));
    }
    tables
}

/// At most `most` rows. If some are missing, the last names the key that shows them.
fn cut(table: &Table, most: usize, key: u8) -> Vec<Table> {
    let is_cut = table.rows.len() > most && most > 1;
    let rows = table.rows.iter().take(most - usize::from(is_cut));
    let start = Table {
        header: table.header.clone(),
        rows: rows.cloned().collect(),
    };
    let more = is_cut.then(|| Table::line(&format!("... {key} shows all")));
    [start].into_iter().chain(more).collect()
}

fn style(view: &View, tone: Tone) -> Style {
    let plain = Style::new();
    match tone {
        Tone::Plain => plain,
        Tone::Heading => plain.bold(),
        _ if !view.has_colour => plain,
        Tone::Good => plain.green(),
        Tone::Of(Level::Cause) => plain.red(),
        Tone::Of(Level::Suspect) => plain.yellow(),
        Tone::Of(Level::Note) => plain.cyan(),
    }
}

/// Stale data must not look live.
fn warning(view: &View) -> Option<String> {
    let waited = view.read_at.elapsed();
    let Some(snapshot) = &view.snapshot else {
        return Some(format!("reading the folder, for {} s", waited.as_secs()));
    };
    if waited > LONGEST_PAUSE + SILENCE {
        let waited = text::duration(waited);
        return Some(format!("the folder has not answered for {waited}"));
    }
    let silence = Time::now()
        .since(snapshot.last_heard?)
        .saturating_sub(waited);
    (silence > SILENCE).then(|| format!("no node has written for {}", text::duration(silence)))
}

fn title_line(view: &View) -> Line<'_> {
    let warning = warning(view).map(|words| format!("{words}; "));
    let status = view.snapshot.iter().map(|it| format!("{}; ", it.status));
    Line::from_iter([
        Span::styled(
            warning.unwrap_or_default(),
            style(view, Tone::Of(Level::Suspect)),
        ),
        Span::styled(String::from_iter(status), Style::new().bold()),
        Span::raw(&view.name),
    ])
}

fn tab_line(view: &View, place: String) -> Line<'static> {
    let tabs = TABS.iter().zip(1..).map(|(&tab, key)| {
        if tab == view.tab {
            Span::styled(format!("[{key} {tab}]"), Style::new().reversed())
        } else {
            Span::raw(format!(" {key} {tab} "))
        }
    });
    Line::from_iter(tabs.chain([Span::raw(format!("  {place}"))]))
}

fn key_line(view: &View) -> Line<'_> {
    let is_filtered = matches!(view.tab, Tab::Ranks | Tab::Pairs) && !view.filter.is_empty();
    let words = match &view.notice {
        Some(notice) => notice.clone(),
        None if view.is_typing => format!("/{}_  enter keeps it, esc drops it", view.filter),
        None if view.is_dumping => "taking a dump; the job goes on".into(),
        None if is_filtered => format!("q quit  esc drops the filter /{}", view.filter),
        None => KEYS.into(),
    };
    Line::styled(words, Style::new().reversed())
}
