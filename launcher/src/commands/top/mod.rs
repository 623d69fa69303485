//! `fabwrap top`: a job's findings, ranks and pairs, kept fresh.
//!
//! The folder, the keyboard and signals each have a thread, so that the screen waits for none of them.

mod follower;
mod terminal;

use std::io::{IsTerminal, stdin, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use fabwrap_report::page::appearance::{self, Appearance};
use fabwrap_report::top::draw;
use fabwrap_report::top::snapshot::Snapshot;
use fabwrap_report::top::view::{Action, View};
use nix::sys::signal::Signal;
use ratatui::crossterm::event::KeyEvent;

use super::latest::Latest;
use terminal::Screen;

/// Keeps the ages on the screen current while no event arrives.
const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The job's folder [default: your latest job]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    latest: Latest,
}

enum Event {
    Key(KeyEvent),
    Resized,
    Signal(Signal),
    Read(Box<Snapshot>),
    /// What has come of asking for a dump.
    Dumped(Result<(), String>),
    Failed(Error),
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal() && !appearance::is_dumb(),
        "top needs a terminal (ssh -t or srun --pty gives one); `fabwrap report` prints the same facts"
    );
    let folder = options.latest.unless(options.folder.clone())?;
    let (sender, events) = channel();
    terminal::watch_signals(sender.clone())?;
    let dumps = follower::start(folder.clone(), sender.clone())?;
    let view = View::new(&folder, Appearance::of(&stdout()).has_colour);

    let screen = Screen::enter().context("cannot set the terminal up")?;
    terminal::watch_keys(sender)?;
    if let Some(signal) = show(screen, view, &events, &dumps)? {
        terminal::take_effect(signal);
        return Ok(ExitCode::from(128 + signal as u8));
    }
    Ok(ExitCode::SUCCESS)
}

/// Until the user leaves, or until the signal that it returns. The terminal is then as it was.
fn show(
    mut screen: Screen,
    mut view: View,
    events: &Receiver<Event>,
    dumps: &Sender<()>,
) -> Result<Option<Signal>> {
    loop {
        screen.draw(|frame| draw::draw(frame, &mut view))?;
        let first = events.recv_timeout(TICK).ok();
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::Key(key) => match view.press(key) {
                    Some(Action::Quit) => return Ok(None),
                    Some(Action::Dump) => drop(dumps.send(())),
                    Some(Action::Suspend) => screen.suspend()?,
                    Some(Action::Redraw) => screen.redraw()?,
                    None => {}
                },
                Event::Resized => {}
                Event::Signal(Signal::SIGTSTP) => screen.suspend()?,
                Event::Signal(signal) => return Ok(Some(signal)),
                Event::Read(snapshot) => view.take(*snapshot),
                Event::Dumped(outcome) => view.note_dump(outcome),
                Event::Failed(error) => return Err(error),
            }
        }
    }
}
