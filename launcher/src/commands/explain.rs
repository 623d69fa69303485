//! `fabwrap explain`: prints a rule's section of the manual.

use std::process::ExitCode;

use anyhow::{Result, bail};
use fabwrap_diagnose::document::suggestion;
use fabwrap_report::page::Page;
use fabwrap_report::page::appearance::{Appearance, COLUMNS};

use crate::output::print;

/// Each has a title, paragraphs that hold for all its rules, and a section for each rule.
const CHAPTERS: [&str; 7] = [
    include_str!("../../../docs/rules/connections.md"),
    include_str!("../../../docs/rules/tcp.md"),
    include_str!("../../../docs/rules/ranks.md"),
    include_str!("../../../docs/rules/gpus.md"),
    include_str!("../../../docs/rules/placement.md"),
    include_str!("../../../docs/rules/environment.md"),
    include_str!("../../../docs/rules/fabric.md"),
];
/// Longer lines of prose are hard to read.
const MOST_COLUMNS: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// As in a finding's brackets, such as stalled-pair [default: list all rules]
    rule: Option<String>,
}

struct Chapter {
    title: &'static str,
    paragraphs: Vec<String>,
    rules: Vec<Explanation>,
}

struct Explanation {
    id: &'static str,
    summary: String,
    /// By label, from list items that start as `- **Fix.** `.
    parts: Vec<(&'static str, String)>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let appearance = Appearance::of(&std::io::stdout());
    let columns = Some(appearance.columns.unwrap_or(COLUMNS).min(MOST_COLUMNS));
    let mut page = Page::new(Appearance {
        columns,
        ..appearance
    });
    let chapters = CHAPTERS.map(Chapter::parse);
    match &options.rule {
        Some(rule) => explain(&mut page, &chapters, rule)?,
        None => list(&mut page, &chapters),
    }
    print(&page.finish())?;
    Ok(ExitCode::SUCCESS)
}

fn list(page: &mut Page, chapters: &[Chapter]) {
    for chapter in chapters {
        page.heading(chapter.title);
        for rule in &chapter.rules {
            page.line(2, format!("{:<20} {}", rule.id, rule.summary));
        }
    }
    page.gap();
    page.line(
        0,
        "`fabwrap explain RULE` has the mechanism, how to confirm it, and the fix.",
    );
}

fn explain(page: &mut Page, chapters: &[Chapter], written: &str) -> Result<()> {
    // People paste a finding's whole label, as in `cause[stalled-pair]:`.
    let id = written.split(['[', ']']).nth(1).unwrap_or(written);
    let id = id.trim().to_lowercase().replace(['_', ' '], "-");
    let all = chapters
        .iter()
        .flat_map(|chapter| chapter.rules.iter().map(move |rule| (chapter, rule)));
    let Some((chapter, rule)) = all.clone().find(|(_, rule)| rule.id == id) else {
        let ids = Vec::from_iter(all.map(|(_, rule)| rule.id));
        bail!("there is no rule '{written}'; {}", nearest(&id, &ids));
    };
    page.heading(format!("{}: {}", rule.id, rule.summary));
    for (label, text) in &rule.parts {
        page.gap();
        page.paragraph(&label.to_lowercase(), text);
    }
    for (index, text) in chapter.paragraphs.iter().enumerate() {
        page.gap();
        page.paragraph(if index == 0 { "context" } else { "" }, text);
    }
    Ok(())
}

fn nearest(id: &str, ids: &[&str]) -> String {
    let containing = ids
        .iter()
        .filter(|known| id.len() > 2 && known.contains(id));
    match Vec::from_iter(containing.map(|known| format!("'{known}'")))[..] {
        [] => suggestion(id, ids),
        ref some => format!("did you mean {}?", some.join(" or ")),
    }
}

impl Chapter {
    fn parse(markdown: &'static str) -> Self {
        let mut sections = markdown.split("\n## ");
        let (title, preface) = first_line(sections.next().unwrap_or_default());
        Self {
            title: title.trim_start_matches("# "),
            paragraphs: preface.trim().split("\n\n").map(plain).collect(),
            rules: sections.map(Explanation::parse).collect(),
        }
    }
}

impl Explanation {
    fn parse(section: &'static str) -> Self {
        let (heading, body) = first_line(section);
        let mut items = body.split("\n- **");
        Self {
            id: heading.trim_matches('`'),
            summary: plain(items.next().unwrap_or_default()),
            parts: items
                .filter_map(|item| item.split_once(".**"))
                .map(|(label, text)| (label, plain(text)))
                .collect(),
        }
    }
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// One line, in which a link to another page names its file.
fn plain(markdown: &str) -> String {
    let mut text = Vec::from_iter(markdown.split_whitespace()).join(" ");
    while let Some((before, after)) = text.split_once("](")
        && let Some((start, words)) = before.rsplit_once('[')
        && let Some((target, rest)) = after.split_once(')')
    {
        let file = target.split('#').next().unwrap_or_default();
        text = match file.strip_prefix("../") {
            Some(file) if file == words => format!("{start}docs/{file}{rest}"),
            Some(file) => format!("{start}{words} (docs/{file}){rest}"),
            None => format!("{start}{words}{rest}"),
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use fabwrap_diagnose::Rule;

    use super::*;

    #[test]
    fn each_rule_has_one_whole_explanation_and_is_in_the_index() {
        const PARTS: [&str; 6] = [
            "Mechanism",
            "Confirm",
            "Fix",
            "Evidence",
            "Quiet on",
            "Tested",
        ];
        let rules = CHAPTERS.into_iter().flat_map(|it| Chapter::parse(it).rules);
        let mut explained = Vec::new();
        for Explanation { id, summary, parts } in rules {
            assert!((10..=57).contains(&summary.len()), "{id}: {summary}");
            let filled = parts.iter().filter(|(_, text)| !text.is_empty());
            assert_eq!(Vec::from_iter(filled.map(|part| part.0)), PARTS, "{id}");
            let index = include_str!("../../../docs/rules.md");
            assert!(index.contains(&format!(".md#{id})")), "{id}");
            explained.push(id);
        }
        let mut all = Vec::from_iter(Rule::all().map(|rule| rule.id()));
        all.sort();
        explained.sort();
        assert_eq!(explained, all);
    }

    #[test]
    fn links_become_words() {
        assert_eq!(
            plain("[tcp.md](../tcp.md), the\n [lab](../lab.md#x) and [`a`](#a), n[1-2]"),
            "docs/tcp.md, the lab (docs/lab.md) and `a`, n[1-2]"
        );
    }
}
