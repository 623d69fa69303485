//! Fills in the templates. Every value goes through one formatter, so a job's text stays text.

use std::io::Write;

use anyhow::{Context, Result};
use fabwrap_diagnose::text::{count, printable};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, HtmlEscape, UndefinedBehavior, Value, context};

const TEMPLATES: [(&str, &str); 11] = [
    ("binding", include_str!("templates/binding.html")),
    ("job", include_str!("templates/job.html")),
    ("lists", include_str!("templates/lists.html")),
    ("log_root", include_str!("templates/log_root.html")),
    ("map", include_str!("templates/map.html")),
    ("page", include_str!("templates/page.html")),
    ("runs", include_str!("templates/runs.html")),
    ("settings", include_str!("templates/settings.html")),
    ("stacks", include_str!("templates/stacks.html")),
    ("timeline", include_str!("templates/timeline.html")),
    ("verdict", include_str!("templates/verdict.html")),
];

/// How much of a section is shown: the rows of its main lists, those of a list within a row, and
/// the letters of a text. Its lists have what matters most first.
#[derive(Clone, Copy)]
pub struct Most(usize, usize, usize);

pub const ALL: Most = Most(1 << 20, 1 << 20, 1 << 16);
/// Tried in turn.
const LEVELS: [Most; 6] = [
    ALL,
    Most(4096, 64, 8192),
    Most(1024, 24, 2048),
    Most(256, 24, 1024),
    Most(64, 24, 512),
    Most(16, 12, 256),
];
/// If none of those fits.
const LEAST: Most = Most(4, 4, 128);

pub struct Renderer(Environment<'static>);

impl Renderer {
    pub fn new() -> Result<Self> {
        let mut templates = Environment::new();
        let mut syntax = SyntaxConfig::builder();
        templates.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).build()?);
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_auto_escape_callback(|_| minijinja::AutoEscape::Html);
        templates.add_function("count", |number: u64, noun: &str| count(number, noun));
        for (name, source) in TEMPLATES {
            templates.add_template(name, source)?;
        }
        Ok(Self(templates))
    }

    /// As much as fits into `room` bytes. The templates say what they leave out.
    pub fn fitting(&mut self, name: &str, facts: &Value, room: usize) -> Result<String> {
        let mut page = vec![0; room];
        for most in LEVELS {
            // A slice ends the rendering as soon as it is full.
            let mut free = &mut page[..];
            match self.write(name, facts, most, &mut free) {
                Ok(()) => {
                    let used = room - free.len();
                    return Ok(str::from_utf8(&page[..used])?.into());
                }
                Err(_) if free.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        self.render(name, facts, LEAST)
    }

    pub fn render(&mut self, name: &str, facts: &Value, most: Most) -> Result<String> {
        let mut page = Vec::new();
        self.write(name, facts, most, &mut page)?;
        Ok(String::from_utf8(page)?)
    }

    fn write(&mut self, name: &str, facts: &Value, most: Most, page: impl Write) -> Result<()> {
        let Most(rows, inner, letters) = most;
        self.0.set_formatter(move |out, _, value| {
            if value.is_safe() {
                return Ok(write!(out, "{value}")?);
            }
            let text = clipped(&value.to_string(), letters);
            Ok(write!(out, "{}", HtmlEscape(&text))?)
        });
        let filter = move |text: &str| whole_words(&clipped(text, letters));
        self.0.add_filter("whole_words", filter);
        let values = context! { most => context! { rows, inner, letters }, ..facts.clone() };
        let rendered = self.0.get_template(name)?.render_captured_to(values, page);
        rendered.with_context(|| format!("cannot write the page's {name}"))?;
        Ok(())
    }
}

/// A browser would end a line at the hyphen in a host's name or in a range of ranks.
fn whole_words(text: &str) -> Value {
    let words = text.split(' ').map(|word| match word.contains('-') {
        true => format!(r#"<span class="word">{}</span>"#, HtmlEscape(word)),
        false => HtmlEscape(word).to_string(),
    });
    Value::from_safe_string(Vec::from_iter(words).join(" "))
}

/// As one printable line, which says so if it was cut.
pub fn clipped(text: &str, letters: usize) -> String {
    match text.char_indices().nth(letters) {
        None => printable(text),
        Some((end, _)) => {
            let rest = count(text[end..].chars().count(), "more character");
            format!("{}… ({rest} left out)", printable(&text[..end]))
        }
    }
}
