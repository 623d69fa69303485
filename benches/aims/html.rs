//! The size of the HTML report, and how long a browser takes to open it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fabwrap_testing::browser::Browser;
use fabwrap_testing::jobs::all_to_all;

use crate::scale;
use crate::stage::*;

const PAINTED: &str = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";

pub fn html(stage: &mut Stage) -> Result<()> {
    let mut browser = Browser::start().context("chromium is not on the path")?;
    let empty = stage.path("empty.html");
    fs::write(&empty, "<!doctype html>")?;
    let baseline = time_opening(&mut browser, &empty)?;

    let folder = stage.path("html");
    scale::generate(&folder, scale::MANY_NODES)?;
    measure(stage, &mut browser, "131,072 queue pairs", baseline)?;
    all_to_all::write(&folder, 4)?;
    measure(stage, &mut browser, "all-to-all, 261,120", baseline)
}

/// Measures the report on the job folder `html`, and removes that folder.
fn measure(stage: &mut Stage, browser: &mut Browser, job: &str, baseline: f64) -> Result<()> {
    let (folder, page) = (stage.path("html"), stage.path("report.html"));
    let writing = timed(|| {
        let mut command = Command::new(FABWRAP);
        command.args(["report", "--format", "html"]).arg(&folder);
        let status = command.stdout(fs::File::create(&page)?).status()?;
        ensure!(matches!(status.code(), Some(0 | 1)), "report: {status}");
        Ok(())
    })?;
    fs::remove_dir_all(folder)?;
    let size = fs::metadata(&page)?.len() as f64 / 1e6;
    let beside = format!("generated, 2,048 ranks; written in {writing:.1} s");
    stage.judge(&format!("size: {job}"), [size, 5.0], "MB", &beside);

    let opening = time_opening(browser, &page)?;
    let first_click = timed(|| {
        browser.click("#worst button", "");
        browser.wait_until("document.querySelector('#links table') !== null");
        Ok(browser.evaluate(PAINTED))
    })?;
    let beside = format!(
        "an empty page takes {baseline:.2} s; the first click on a pair {first_click:.2} s"
    );
    stage.judge(&format!("opening: {job}"), [opening, 2.0], "s", &beside);
    Ok(())
}

/// The median of five, from the request until the map is painted.
fn time_opening(browser: &mut Browser, page: &Path) -> Result<f64> {
    let times = (0..5).map(|_| {
        timed(|| {
            browser.open(page);
            Ok(browser.evaluate(PAINTED))
        })
    });
    Ok(median(times.collect::<Result<_>>()?))
}
