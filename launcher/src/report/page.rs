use fabwrap_diagnose::text::printable;

/// Text for a terminal. Every line goes through here, so none can carry a job's control characters.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.0 += &format!("{:indent$}{}\n", "", printable(text.as_ref()).trim_end());
    }

    pub fn lines(&mut self, indent: usize, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.line(indent, line));
    }

    /// After an empty line.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.gap();
        self.line(0, text);
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    /// With the label before the first line only.
    pub fn labelled(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        for (index, line) in lines.into_iter().enumerate() {
            self.line(
                2,
                format!("{:<9} {line}", if index == 0 { label } else { "" }),
            );
        }
    }
}
