//! Masks what looks secret before it is written: job folders get attached to tickets.

pub const MASK: &str = "***";

/// Secret wherever they stand in a name.
const FRAGMENTS: &[&str] = &[
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
];
/// Secret as a whole word of a name. `tokenizer`, `max_tokens` and InfiniBand's `pkey` are not.
const WORDS: &[&str] = &[
    "token",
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
/// Run-together endings, as in `HFTOKEN` or Open MPI's per-job key.
const ENDINGS: &[&str] = &[
    "token",
    "accesskey",
    "authkey",
    "privatekey",
    "precondition_transports",
];
/// How well-known services start their tokens.
const TOKEN_STARTS: &[&str] = &[
    "hf_",
    "sk-",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "eyJ",
];

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    FRAGMENTS.iter().any(|fragment| name.contains(fragment))
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name
            .split(|letter: char| !letter.is_ascii_alphabetic())
            .any(|word| WORDS.contains(&word))
}

pub fn mask_variable(name: &str, value: &str) -> String {
    match is_secret_name(name) {
        true => MASK.into(),
        false => mask_command([value]).concat(),
    }
}

/// Masks `--token X`, `NAME=X`, passwords in URLs and bare tokens, also inside `sh -c` scripts.
pub fn mask_command<S: AsRef<str>>(arguments: impl IntoIterator<Item = S>) -> Vec<String> {
    let mut masker = Masker::default();
    arguments
        .into_iter()
        .map(|argument| masker.argument(argument.as_ref()))
        .collect()
}

#[derive(Default)]
struct Masker {
    /// The word before was a secret's name.
    value_follows: bool,
    /// The quote that a secret with spaces began with.
    open_quote: Option<char>,
}

impl Masker {
    fn argument(&mut self, argument: &str) -> String {
        self.open_quote = None;
        if std::mem::take(&mut self.value_follows) && !argument.starts_with("--") {
            return MASK.into();
        }
        // `--password=two words` is one value, whereas `TOKEN=x ./app` is a script.
        if let Some((name, _)) = argument.split_once('=')
            && name.starts_with('-')
            && is_plain_name(name)
            && is_secret_name(name)
        {
            return format!("{name}={MASK}");
        }
        let words = argument.split_inclusive(char::is_whitespace);
        words.fold(String::new(), |masked, piece| {
            let word = piece.trim_end();
            masked + &self.word(word) + &piece[word.len()..]
        })
    }

    fn word(&mut self, word: &str) -> String {
        if word.is_empty() {
            return String::new();
        }
        if let Some(quote) = self.open_quote {
            self.open_quote.take_if(|_| word.contains(quote));
            return MASK.into();
        }
        let name = word.trim_matches(['"', '\'', '{', ':']);
        let was_announced = std::mem::take(&mut self.value_follows) && !word.starts_with("--");
        // An option, a header or JSON key, or a variable's name as in `-genv NAME VALUE`.
        let stands_for_a_name = word.starts_with('-')
            || word.ends_with(':')
            || name == "Bearer"
            || !name.contains(char::is_lowercase);
        self.value_follows = stands_for_a_name && is_plain_name(name) && is_secret_name(name);
        if was_announced {
            return self.hide(word);
        }
        let fields = word.split_inclusive([',', '&', ';']);
        fields.fold(String::new(), |masked, field| masked + &self.field(field))
    }

    /// One `NAME=value`, `"name":"value"`, URL or bare value, with the separator after it.
    fn field(&mut self, field: &str) -> String {
        let text = field.trim_end_matches([',', '&', ';']);
        let separator = &field[text.len()..];
        let text = mask_url_password(text);
        let mut start = 0;
        for (at, sign) in text.match_indices(['=', ':']) {
            let (name, value) = (
                text[start..at]
                    .rsplit(['/', '?'])
                    .next()
                    .unwrap_or_default(),
                &text[at + 1..],
            );
            let names_a_secret = (sign == "=" || name.ends_with('"')) && is_secret_name(name);
            if !value.is_empty() && (names_a_secret || looks_like_token(value)) {
                return format!("{}{}{separator}", &text[..=at], self.hide(value));
            }
            start = at + 1;
        }
        format!(
            "{}{separator}",
            if looks_like_token(&text) { MASK } else { &text }
        )
    }

    fn hide(&mut self, value: &str) -> String {
        let quote = value
            .chars()
            .next()
            .filter(|first| ['"', '\''].contains(first));
        self.open_quote = quote.filter(|&quote| !value[1..].contains(quote));
        MASK.into()
    }
}

fn is_plain_name(text: &str) -> bool {
    text.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn looks_like_token(text: &str) -> bool {
    let text = text.trim_matches(['"', '\'']);
    let longest_run = text
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .map(str::len)
        .max();
    TOKEN_STARTS.iter().any(|start| text.starts_with(start))
        && is_plain_name(text)
        && longest_run >= Some(16)
}

fn mask_url_password(text: &str) -> String {
    let masked = text.split_once("://").and_then(|(scheme, rest)| {
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        let user = login
            .split_once(':')
            .map_or(String::new(), |(user, _)| format!("{user}:"));
        Some(format!("{scheme}://{user}{MASK}{}", &rest[login.len()..]))
    });
    masked.unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(arguments: &[&str]) -> String {
        mask_command(arguments).join("|")
    }

    #[test]
    fn secrets_are_masked_in_each_form() {
        let token = format!("hf_{}", "aB3".repeat(8));
        for (arguments, expected) in [
            (&["--hf-token", "x", "y"][..], "--hf-token|***|y"),
            (&["--password=two words"], "--password=***"),
            (
                &["env", "WANDB_API_KEY=x", "app"],
                "env|WANDB_API_KEY=***|app",
            ),
            (&["-genv", "HF_TOKEN", "x"], "-genv|HF_TOKEN|***"),
            (
                &["--export=ALL,MY_SECRET=x,A=1"],
                "--export=ALL,MY_SECRET=***,A=1",
            ),
            (
                &["sh", "-c", "TOKEN='a b' app --api-key x; ls"],
                "sh|-c|TOKEN=*** *** app --api-key *** ls",
            ),
            (
                &["db=postgres://me:x@host/db"],
                "db=postgres://me:***@host/db",
            ),
            (&["https://host/a?sig=x&b=1"], "https://host/a?sig=***&b=1"),
            (
                &["-H", "Authorization: Bearer x"],
                "-H|Authorization: *** ***",
            ),
            (&[r#"{"api_key":"x","n":1}"#], r#"{"api_key":***,"n":1}"#),
            (&[&token, &format!("--login={token}")], "***|--login=***"),
        ] {
            assert_eq!(masked(arguments), expected);
        }
    }

    #[test]
    fn look_alikes_are_kept() {
        let arguments = [
            "--tokenizer",
            "gpt2",
            "--max-tokens=5",
            "hf_models/a",
            "key.txt",
            "n1:2,n2",
            "é=ü",
            "--no-auth",
            "--fast",
        ];
        assert_eq!(masked(&arguments), arguments.join("|"));
        assert_eq!(mask_variable("NCCL_IB_PKEY", "1"), "1");
        assert_eq!(
            mask_variable("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1"),
            "=mlx5_0:1,mlx5_1"
        );
        assert_eq!(mask_variable("NCCL_AUTH_TOKEN", "1"), MASK);
    }
}
