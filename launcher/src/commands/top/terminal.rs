//! Takes the terminal over, and gives it back however `top` ends.

use std::io::{self, Stdout, stdout};
use std::sync::mpsc::Sender;
use std::thread;

use nix::sys::signal::{SigSet, Signal, raise};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, event, execute};
use ratatui::{Frame, Terminal};

use super::Event;

const SIGNALS: [Signal; 5] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGTSTP,
];

pub struct Screen(Option<Terminal<CrosstermBackend<Stdout>>>);

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            usual(panic);
            // Without one of its threads, the rest would show an old picture for ever.
            std::process::exit(crate::output::TROUBLE.into());
        }));
        let mut screen = Self(None);
        screen.redraw()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |it| it.draw(draw).map(drop))
    }

    /// Starts anew on an empty screen, as after the job's own output has run over it.
    pub fn redraw(&mut self) -> io::Result<()> {
        self.forget();
        terminal::enable_raw_mode()?;
        let clear = terminal::Clear(terminal::ClearType::All);
        execute!(stdout(), EnterAlternateScreen, clear)?;
        self.0 = Some(Terminal::new(CrosstermBackend::new(stdout()))?);
        Ok(())
    }

    /// Returns when the shell lets it go on.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        take_effect(Signal::SIGTSTP);
        self.redraw()
    }

    fn forget(&mut self) {
        // After a hangup, ratatui's drop would panic as it prints that it cannot show the cursor.
        if let Some(mut terminal) = self.0.take()
            && terminal.show_cursor().is_err()
        {
            std::mem::forget(terminal);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.forget();
        leave();
    }
}

fn leave() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(stdout(), LeaveAlternateScreen, cursor::Show);
}

/// Must come before any other thread starts, as those inherit the mask.
pub fn watch_signals(events: Sender<Event>) -> io::Result<()> {
    let signals = SigSet::from_iter(SIGNALS);
    signals.thread_block()?;
    thread::Builder::new().spawn(move || {
        while let Ok(signal) = signals.wait()
            && events.send(Event::Signal(signal)).is_ok()
        {}
    })?;
    Ok(())
}

/// Raises a blocked signal, and lets its action happen.
pub fn take_effect(signal: Signal) {
    let alone = SigSet::from(signal);
    let _ = alone.thread_unblock().and_then(|()| raise(signal));
    let _ = alone.thread_block();
}

pub fn watch_keys(events: Sender<Event>) -> io::Result<()> {
    thread::Builder::new().spawn(move || {
        loop {
            let event = match event::read() {
                Ok(event::Event::Key(key)) if !key.is_release() => Event::Key(key),
                Ok(event::Event::Resize(..)) => Event::Resized,
                Ok(_) => continue,
                Err(error) => {
                    let error = anyhow::Error::new(error).context("cannot read the keyboard");
                    return drop(events.send(Event::Failed(error)));
                }
            };
            if events.send(event).is_err() {
                return;
            }
        }
    })?;
    Ok(())
}
