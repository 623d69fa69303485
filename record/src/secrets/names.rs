//! Recognises the name of a secret.

use crate::settings::is_setting;

/// Secret wherever they stand in a name.
const FRAGMENTS: &[&str] = &[
    "secret",
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "credential",
    "apikey",
    "accesskey",
    "authkey",
    "privatekey",
    // Open MPI's key for a job.
    "precondition_transports",
];
/// Secret as a whole word of a name. `tokenizer`, `max_tokens` and InfiniBand's `pkey` are not.
const WORDS: &[&str] = &[
    "key",
    "pass",
    "pwd",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "jwt",
    "sig",
    "signature",
];
/// Secret only at a name's end, and in no library's setting: `I_MPI_PIN` binds ranks.
const LAST_WORDS: &[&str] = &[
    "keys", "cookies", "pin", "pw", "otp", "totp", "psk", "pat", "cred", "creds", "salt", "sas",
];
/// The same for run-together endings, as in `SSHPASS`, except in [`PLAIN_WORDS`].
const ENDINGS: &[&str] = &["pass", "pwd", "key"];
const PLAIN_WORDS: &[&str] = &[
    "bypass", "compass", "lowpass", "highpass", "monkey", "pkey", "qkey", "lkey", "rkey", "mkey",
    "wckey",
];
/// What makes `tokens` more than a count.
const KINDS_OF_TOKENS: &[&str] = &["api", "access", "refresh", "hf"];

/// In lower case. A word ends at anything but a letter, and within `camelCase`.
fn words(name: &str) -> Vec<String> {
    let humps = |run: &str| {
        let humps = run
            .as_bytes()
            .chunk_by(|left, right| !(left.is_ascii_lowercase() && right.is_ascii_uppercase()));
        Vec::from_iter(humps.map(|hump| String::from_utf8_lossy(hump).to_ascii_lowercase()))
    };
    name.split(|letter: char| !letter.is_ascii_alphabetic())
        .flat_map(humps)
        .collect()
}

fn is_secret_word(word: &str) -> bool {
    word.ends_with("token") || WORDS.contains(&word)
}

fn has_fragment(text: &str) -> bool {
    FRAGMENTS.iter().any(|fragment| text.contains(fragment))
}

pub fn is_secret(name: &str) -> bool {
    has_fragment(&name.to_ascii_lowercase())
        || words(name).iter().any(|word| is_secret_word(word))
        || ends_as_secret(name)
}

/// As `wandb.api_key` does, and the file `key.txt` does not.
pub fn ends_as_secret(name: &str) -> bool {
    let words = words(name);
    let Some((last, before)) = words.split_last() else {
        return false;
    };
    let last = last.as_str();
    let is_kind = |word: &String| KINDS_OF_TOKENS.contains(&word.as_str());
    let is_likely = LAST_WORDS.contains(&last)
        || (ENDINGS.iter().any(|ending| last.ends_with(ending)) && !PLAIN_WORDS.contains(&last))
        || (last == "tokens" && before.last().is_some_and(is_kind));
    has_fragment(last) || is_secret_word(last) || (is_likely && !is_setting(name.as_bytes()))
}

/// Whether an option most likely takes no value, as `--no-auth`.
pub fn is_switch(option: &str) -> bool {
    const STARTS: [&str; 6] = ["no", "use", "without", "skip", "enable", "disable"];
    let words = words(option);
    words
        .first()
        .is_some_and(|it| STARTS.contains(&it.as_str()))
}
