//! Finds the uncaught exception in what Python last wrote to standard error. The text itself is dropped.

use fabwrap_record::log::{Frame, Raised};

const HEADING: &str = "Traceback (most recent call last):";
/// Python prints these above a traceback that does not end the program.
const HARMLESS: [&str; 2] = ["Exception ignored", "Exception in thread"];
const ABOUT_PEER: [&str; 4] = [
    "gloo/transport/",
    "ncclRemoteError",
    "DistNetworkError",
    "DistStoreError",
];
const ABOUT_OWN_PORT: [&str; 2] = ["failed to listen", "failed to bind"];
const MOST_FRAMES: usize = 64;
const LONGEST_LINE: usize = 1024;

pub fn last_in(text: &str) -> Option<Raised> {
    let lines = Vec::from_iter(text.lines().map(without_rank));
    let is_harmless = |line: &&str| HARMLESS.iter().any(|it| line.contains(it));
    let heading = (0..lines.len()).rfind(|&index| {
        lines[index].ends_with(HEADING) && !lines[..index].last().is_some_and(is_harmless)
    })?;
    let rest = &lines[heading + 1..];
    let (body, rest) = rest.split_at(rest.iter().position(|it| !it.starts_with(' '))?);
    let frames = body.iter().rev().filter_map(|it| frame(it));
    let kind = rest[0].split(':').next()?;
    let is_name = |it: char| it.is_alphanumeric() || "._".contains(it);
    let is_class = (1..=128).contains(&kind.len()) && kind.chars().all(is_name);
    let message = rest[..rest.len().min(3)].concat();
    let says = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
    let raised = Raised {
        kind: kind.into(),
        frames: frames.take(MOST_FRAMES).collect(),
        is_about_peer: says(&ABOUT_PEER) && !says(&ABOUT_OWN_PORT),
        ..Raised::default()
    };
    (is_class && !raised.frames.is_empty()).then_some(raised)
}

/// PyTorch puts `[rank2]: ` before each line.
fn without_rank(line: &str) -> &str {
    let rest = line
        .strip_prefix("[rank")
        .and_then(|it| it.split_once("]:"));
    rest.map_or(line, |(_, it)| it.strip_prefix(' ').unwrap_or(it))
}

fn frame(line: &str) -> Option<Frame> {
    let rest = line
        .strip_prefix("  File \"")
        .filter(|it| it.len() <= LONGEST_LINE)?;
    let (file, rest) = rest.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    Some(Frame {
        function: Some(function.into()),
        file: Some(file.into()),
        line: Some(number.parse().ok()?),
        ..Frame::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAINED: &str = r#"epoch 3
[rank2]: Traceback (most recent call last):
[rank2]:   File "train.py", line 5, in load
[rank2]: KeyError: 'a'
[rank2]: 
[rank2]: During handling of the above exception, another exception occurred:
[rank2]: 
[rank2]: Traceback (most recent call last):
[rank2]:   File "train.py", line 9, in <module>
[rank2]:     step(token="secret")
[rank2]:   File "/my models/net.py", line 31, in step
[rank2]:     raise ValueError(token)
[rank2]:     ^^^^^^^^^^^^^^^^^^^^^^^
[rank2]: ValueError: secret
Exception ignored in: <function __del__ at 0x7f00>
Traceback (most recent call last):
  File "loader.py", line 1, in __del__
OSError: closed
"#;

    #[test]
    fn the_last_fatal_exception_is_kept_without_its_message_and_source() {
        let raised = last_in(CHAINED).unwrap();
        let places = raised.frames.iter().map(|it| (it.file.as_deref(), it.line));
        assert_eq!(
            Vec::from_iter(places),
            [
                (Some("/my models/net.py"), Some(31)),
                (Some("train.py"), Some(9))
            ]
        );
        assert_eq!((&*raised.kind, raised.is_about_peer), ("ValueError", false));
        assert!(!format!("{raised:?}").contains("secret"));
    }

    #[test]
    fn a_lost_peer_is_told_by_the_message() {
        let lost = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer";
        let text = CHAINED.replace("ValueError: secret", lost);
        assert!(last_in(&text).unwrap().is_about_peer);
        let taken = "torch.distributed.DistNetworkError: The server socket has failed to listen";
        assert!(!last_in(&text.replace(lost, taken)).unwrap().is_about_peer);
    }

    #[test]
    fn other_text_is_no_exception() {
        let text = CHAINED.replace("ValueError: secret", "my password is 1234");
        assert_eq!(last_in(&text), None);
        fabwrap_testing::fuzz::bytes(&[CHAINED.as_bytes()], |text| {
            let raised = last_in(&String::from_utf8_lossy(text));
            assert!(raised.is_none_or(|it| !it.kind.contains(' ')));
        });
    }
}
