//! The pages about more than one job: a log root, and several runs side by side. They have no script.

mod log_root;
mod runs;

use anyhow::Result;
use minijinja::Value;

use super::KB;
use super::render::Renderer;
pub use log_root::log_root;
pub use runs::runs;

const ROOM: usize = 4000 * KB;

fn page(template: &str, title: &str, sections: &[[&str; 2]], facts: &Value) -> Result<String> {
    let body = Renderer::new()?.fitting(template, facts, ROOM)?;
    let style = [super::STYLE, include_str!("../style/tables.css")].concat();
    super::page(title, sections, body, &style, "")
}
