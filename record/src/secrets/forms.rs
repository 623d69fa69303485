//! The forms in which a secret stands in a text. Each is looked for by itself, so they may overlap.

use std::ops::Range;

use super::value::{self, QUOTES, Reach, is_blank, is_in_name, skip, skip_blanks};
use super::{ARGUMENT_END, names};

/// How well-known services start their tokens.
const TOKEN_STARTS: &str = "hf_ sk- sk_ ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- xoxb- xoxp- \
    xapp- AKIA ASIA AIza ya29. eyJ nvapi- pypi- npm_ wandb_v1_ dckr_pat_ hvs.";
/// A secret follows these to the argument's end.
const MARKS: [&str; 3] = ["PRIVATE KEY", "hooks.slack.com/", "/api/webhooks/"];
/// Their value is `user:password`.
const USER_OPTIONS: [&str; 5] = ["-u", "-U", "--user", "--proxy-user", "--login"];
const LONGEST_USER: usize = 256;
/// The start of a command's name, and its short option for a password.
const PASSWORD_OPTIONS: [(&str, &str); 10] = [
    ("sshpass", "-p"),
    ("mysql", "-p"),
    ("mariadb", "-p"),
    ("mongo", "-p"),
    ("login", "-p"),
    ("7z", "-p"),
    ("zip", "-P"),
    ("unzip", "-P"),
    ("ipmitool", "-P"),
    ("redis-cli", "-a"),
];
/// With these a command reads its secret from a pipe.
const PIPE_OPTIONS: [&str; 2] = ["--password-stdin", "--with-token"];

/// The bytes of `text` that look secret, in no order.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut scan = Scan {
        text: text.as_bytes(),
        found: Vec::new(),
        covered: 0,
        is_one_value: true,
        has_shell: false,
        password_option: None,
        has_pipe_option: PIPE_OPTIONS.iter().any(|it| text.contains(it)),
    };
    let (mut previous, mut previous_end) = ("", 0);
    for run in runs(text) {
        scan.pass(previous, previous_end..run.start);
        (previous, previous_end) = (&text[run.clone()], run.end);
        scan.look_at(previous, run);
    }
    let mut found = scan.found;
    let mut start = 0;
    for argument in text.split(char::from(ARGUMENT_END)) {
        let marked = MARKS
            .iter()
            .filter_map(|mark| Some(argument.find(mark)? + mark.len()..argument.len()));
        let own = marked.chain(logins(argument));
        found.extend(own.map(|it| start + it.start..start + it.end));
        start += argument.len() + 1;
    }
    found
}

/// Long hexadecimal words outside of paths, as many API keys are. In a variable they are CPU masks.
pub fn find_hexadecimal(text: &str) -> impl Iterator<Item = Range<usize>> {
    runs(text).filter(|run| {
        run.len() >= 32
            && text[run.clone()].bytes().all(|it| it.is_ascii_hexdigit())
            && !text[..run.start].ends_with('/')
            && !text[run.end..].starts_with('/')
    })
}

/// The runs of bytes that can be part of a name.
fn runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (text, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = skip(text, end, |byte| !is_in_name(byte));
        end = skip(text, start, is_in_name);
        (start < end).then_some(start..end)
    })
}

struct Scan<'a> {
    text: &'a [u8],
    found: Vec<Range<usize>>,
    /// The end of the furthest secret so far.
    covered: usize,
    /// This argument has had no blank and is no shell's script, so a blank ends nothing in it.
    is_one_value: bool,
    has_shell: bool,
    password_option: Option<&'static str>,
    has_pipe_option: bool,
}

impl Scan<'_> {
    /// Moves over the `gap` after the run `previous`.
    fn pass(&mut self, previous: &str, gap: Range<usize>) {
        self.has_shell |= ["sh", "bash", "dash", "zsh", "ksh"].contains(&previous);
        let is_script = self.has_shell && previous.starts_with('-') && previous.ends_with('c');
        if let Some(&blank) = self.text[gap].iter().rfind(|&&byte| is_blank(byte)) {
            self.is_one_value = blank == ARGUMENT_END && !is_script;
        }
    }

    fn look_at(&mut self, name: &str, run: Range<usize>) {
        // Only at a secret's very end may a name announce the next, as in `--auth Bearer X`.
        if run.end + "\"]:".len() < self.covered {
            return;
        }
        if is_token(name) {
            self.add(run.clone());
        }
        if names::is_secret(name) {
            self.after_secret_name(name, run.clone());
        }
        self.after_short_option(name, run.clone());
        if name == "login" || (name == "echo" && self.has_pipe_option) {
            self.first_operand(run.end);
        }
        let known = PASSWORD_OPTIONS.iter().find(|it| name.starts_with(it.0));
        self.password_option = known.map(|it| it.1).or(self.password_option);
    }

    fn add(&mut self, secret: Range<usize>) {
        self.covered = self.covered.max(secret.end);
        self.found.push(secret);
    }

    /// Returns where it ends.
    fn add_value(&mut self, start: usize, reach: Reach) -> usize {
        let end = value::end(self.text, start, reach);
        self.add(start..end);
        end
    }

    fn reach(&self) -> Reach {
        match self.is_one_value {
            true => Reach::Argument,
            false => Reach::Word,
        }
    }

    fn after_secret_name(&mut self, name: &str, run: Range<usize>) {
        let text = self.text;
        let before = run.start.checked_sub(1).map_or(b' ', |at| text[at]);
        // As in `os.environ["NAME"] = `.
        let closed = skip(text, run.end, |it| {
            QUOTES.contains(&it) || b"]\\".contains(&it)
        });
        let is_quoted = text[run.end..closed].iter().any(|it| QUOTES.contains(it));
        let sign = skip_blanks(text, if is_quoted { closed } else { run.end });
        let length = match text[sign..] {
            [b':', b'=', ..] | [b'=', b'>', ..] if sign > run.end => 2,
            [b'=', ..] => 1,
            // In a list of paths, or before a URL's port, it is no name.
            [b':', ..] if before != b'/' => 1,
            [b',', ..] if is_quoted => 1,
            [b'>', ..] if before == b'<' => 1,
            [b'(', ..] if sign == run.end => {
                self.add_operand(sign);
                return;
            }
            _ if sign > closed.min(run.end + usize::from(is_quoted)) && before != b'/' => {
                return self.after_bare_name(name, sign);
            }
            _ => return,
        };
        let start = skip_blanks(text, sign + length);
        let is_tight = sign == run.end && start == sign + 1 && text[sign] == b'=';
        // `NAME=` is empty, and what follows is something else.
        if sign == run.end && text[sign] == b'=' && text.get(sign + 1) == Some(&ARGUMENT_END) {
            return;
        }
        let reach = match before {
            _ if QUOTES.contains(&before) && !is_quoted => Reach::Quote(before),
            _ if !is_tight => Reach::Argument,
            b',' | b';' | b'&' if self.is_one_value => Reach::Field(before),
            b'?' if self.is_one_value => Reach::Field(b'&'),
            _ => self.reach(),
        };
        self.add_value(start, reach);
    }

    /// The name is followed by blanks, and those by `start`.
    fn after_bare_name(&mut self, name: &str, mut start: usize) {
        let is_option = name.starts_with('-');
        let is_variable = !name.contains(char::is_lowercase);
        if !(is_option || is_variable || names::ends_as_secret(name))
            || (names::is_switch(name) && self.text[start..].starts_with(b"--"))
        {
            return;
        }
        let takes_several = is_option && name.ends_with('s') && !name.ends_with("ss");
        loop {
            start = skip_blanks(self.text, self.add_operand(start));
            if !takes_several || self.text.get(start).is_none_or(|it| b"-&|;".contains(it)) {
                return;
            }
        }
    }

    fn add_operand(&mut self, start: usize) -> usize {
        self.add_value(start, Reach::Word)
    }

    /// `-u user:password`, and `-p password` for the commands that are known to mean that.
    fn after_short_option(&mut self, name: &str, run: Range<usize>) {
        let text = self.text;
        let value_of = |option: &str| {
            let end = run.start + option.len();
            let may_attach = option.len() == 2 && name.starts_with(option);
            (name == option || may_attach)
                .then(|| skip_blanks(text, end + usize::from(text.get(end) == Some(&b'='))))
        };
        if let Some(start) = USER_OPTIONS.into_iter().find_map(value_of) {
            let user = skip(text, start, |it| QUOTES.contains(&it));
            let near = &text[..text.len().min(user + LONGEST_USER)];
            let colon = skip(near, user, |it| is_in_name(it) || b"@$\\".contains(&it));
            if matches!(text.get(colon), Some(b':' | b'%')) {
                let reach = if start == run.end || start == run.end + 1 && text[run.end] == b'=' {
                    self.reach()
                } else {
                    Reach::Word
                };
                let end = value::end(text, start, reach).max(colon + 1);
                self.add(colon + 1..end);
            }
        }
        // Options such as `-ppn` and `-pc_type` are made of words.
        let is_attached = name.strip_prefix("-p").is_some_and(|rest| {
            rest.contains(|letter: char| letter.is_ascii_uppercase() || letter.is_ascii_digit())
        });
        let option = if is_attached {
            Some("-p")
        } else {
            self.password_option
        };
        if let Some(start) = option.and_then(value_of) {
            let reach = if start <= run.end {
                self.reach()
            } else {
                Reach::Word
            };
            self.add_value(start, reach);
        }
    }

    /// Of the command or function whose name ends at `end`.
    fn first_operand(&mut self, end: usize) {
        let text = self.text;
        let mut start = skip_blanks(text, end);
        while start > end && text.get(start) == Some(&b'-') {
            start = skip_blanks(text, skip(text, start, |it| !is_blank(it)));
        }
        match text.get(start) {
            Some(b'(') => _ = self.add_operand(start),
            Some(next) if start > end && !b"&|;".contains(next) => _ = self.add_operand(start),
            _ => {}
        }
    }
}

fn is_token(name: &str) -> bool {
    let mut parts = name.split(|letter: char| !letter.is_ascii_alphanumeric());
    parts.any(|part| part.len() >= 16)
        && TOKEN_STARTS
            .split_whitespace()
            .any(|start| name.starts_with(start))
}

/// The passwords in `scheme://user:password@host`, with or without the scheme.
fn logins(argument: &str) -> Vec<Range<usize>> {
    // An argument that is one URL may have a blank in its password.
    let first = argument
        .split(char::is_whitespace)
        .next()
        .unwrap_or_default();
    let whole = login(argument).filter(|_| first.contains("://") && !first.contains('@'));
    let (mut found, mut start) = (Vec::from_iter(whole), 0);
    for word in argument.split_inclusive(char::is_whitespace) {
        found.extend(login(word).map(|it| start + it.start..start + it.end));
        start += word.len();
    }
    found
}

/// A password may hold any character, so it reaches to the last `@`.
fn login(word: &str) -> Option<Range<usize>> {
    let end = word.rfind('@')?;
    let Some(start) = word[..end].find("://").map(|at| at + "://".len()) else {
        let (user, password) = word[..end].split_once(':')?;
        let is_path = user.contains('/') || password.starts_with('/');
        return (!is_path).then_some(user.len() + 1..end);
    };
    match word[start..end].split_once(':') {
        // Then the user's name is the token.
        Some((_, "" | "x-oauth-basic")) => Some(start..end),
        Some((user, _)) if !user.contains('@') => Some(start + user.len() + 1..end),
        Some(_) => Some(start..end),
        None => {
            let authority = word[start..].split('/').next()?;
            Some(start..start + authority.rfind('@')?)
        }
    }
}
