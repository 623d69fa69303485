//! The report as one page that needs nothing but a browser.
//!
//! Each section is a function that gives its facts, and a template of the same name. Only the map
//! is drawn by a script, so all else can be read without one.

mod binding;
mod many_jobs;
mod map;
mod render;
mod stacks;
mod timeline;
mod verdict;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::Serde;
use minijinja::{Value, context};
use sha2::{Digest, Sha256};

use crate::value::Report;
pub use many_jobs::{log_root, runs};
use render::Renderer;

const STYLE: &str = concat!(
    include_str!("style/theme.css"),
    include_str!("style/page.css"),
    include_str!("style/charts.css"),
    include_str!("style/narrow.css"),
    include_str!("style/print.css"),
);

/// The files share one scope, and only the last does more than declare.
const SCRIPT: &str = concat!(
    include_str!("script/elements.js"),
    include_str!("script/address.js"),
    include_str!("script/data.js"),
    include_str!("script/measures.js"),
    include_str!("script/views.js"),
    include_str!("script/levels.js"),
    include_str!("script/grid.js"),
    include_str!("script/tables.js"),
    include_str!("script/explorer.js"),
    include_str!("script/main.js"),
);

const KB: usize = 1000;

pub fn report(report: &Report) -> Result<String> {
    let (mut renderer, verdict) = (Renderer::new()?, verdict::facts(report));
    // With the style and the script, the sections' room adds up to less than 5 MB.
    let sections = [
        ("verdict", 350 * KB, verdict.clone()),
        ("job", 150 * KB, verdict),
        ("map", map::ROOM + 10 * KB, map::facts(report)?),
        ("timeline", 100 * KB, timeline::facts(report)),
        ("stacks", 700 * KB, stacks::facts(report)),
        ("settings", 900 * KB, Serde(report.setting_table()).into()),
        ("binding", 300 * KB, binding::facts(report)),
    ];
    let mut body = String::new();
    for (name, room, facts) in sections {
        body += &renderer.fitting(name, &facts, room)?;
    }
    let links = [
        ["verdict", "Verdict"],
        ["job", "Job"],
        ["map", "Pairs"],
        ["timeline", "Timeline"],
        ["stacks", "Stacks"],
        ["settings", "Settings"],
        ["binding", "Binding"],
    ];
    page(&verdict::title(report), &links, body, STYLE, SCRIPT)
}

/// `sections` has the id and the name of each that the header links to. `script` may be empty.
fn page(
    title: &str,
    sections: &[[&str; 2]],
    body: String,
    style: &str,
    script: &str,
) -> Result<String> {
    let facts = context! {
        title,
        sections => Value::from(Serde(sections)),
        version => env!("CARGO_PKG_VERSION"),
        body,
        style,
        style_hash => hash(style),
        script,
        script_hash => hash(script),
    };
    Renderer::new()?.render("page", &facts, render::ALL)
}

/// By which the page's Content-Security-Policy allows this text and no other.
fn hash(text: &str) -> String {
    // A browser hashes what it has parsed, and a checkout may have changed the line ends.
    BASE64_STANDARD.encode(Sha256::digest(text.replace("\r\n", "\n")))
}
