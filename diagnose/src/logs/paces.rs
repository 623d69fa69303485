use fabwrap_record::log::{Time, Traffic};

/// A [`fabwrap_record::log::Pace`], which holds until the next.
pub struct Window {
    pub end: Time,
    pub at_least: u64,
    pub at_most: u64,
}

/// One queue pair's windows, sorted by traffic. Most have one kind, and a large job has so many
/// queue pairs that a map's spare room would be a good part of the wrapper's memory.
#[derive(Default)]
pub struct PaceLog(Vec<(Traffic, Vec<Window>)>);

impl PaceLog {
    pub(super) fn add(&mut self, traffic: Traffic, window: Window) {
        let place = self.place_of(traffic).unwrap_or_else(|place| {
            self.0.reserve_exact(1);
            self.0.insert(place, (traffic, Vec::new()));
            place
        });
        let (_, windows) = &mut self.0[place];
        if windows.len() == windows.capacity() {
            windows.reserve_exact(windows.len() / 4 + 4);
        }
        windows.push(window);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Traffic, &Vec<Window>)> {
        self.0.iter().map(|(traffic, windows)| (traffic, windows))
    }

    fn place_of(&self, traffic: Traffic) -> Result<usize, usize> {
        self.0.binary_search_by_key(&traffic, |(known, _)| *known)
    }
}
