//! What a name says about its value. In machine learning most keys and tokens are no secret.

/// These say so even at the end of a longer word, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "apitoken",
    "authtoken",
    "accesskey",
    "secretkey",
    "credential",
    "credentials",
    "authorization",
];
const SECRET_WORDS: &[&str] = &["pwd", "auth", "cookie", "webhook"];
const AMBIGUOUS_WORDS: &[&str] = &["key", "token", "pass", "pw", "pat", "sig", "signature"];
/// Only a word from [`SECRET_QUALIFIERS`] makes these a secret: `--max-tokens` is none.
const PLURALS: &[&str] = &["keys", "tokens"];
/// Before an ambiguous word, as in `api_key`.
const SECRET_QUALIFIERS: &[&str] = &[
    "api", "access", "secret", "private", "auth", "bearer", "account", "license", "security", "refresh",
    "db", "hf", "hub", "wandb", "openai", "github",
];
/// Before an ambiguous word, as in `pad_token`.
const HARMLESS_QUALIFIERS: &[&str] = &[
    "pad",
    "eos",
    "bos",
    "eod",
    "eot",
    "unk",
    "sep",
    "cls",
    "mask",
    "start",
    "end",
    "stop",
    "next",
    "per",
    "placeholder",
    "initializer",
    "text",
    "label",
    "image",
    "prompt",
    "input",
    "output",
    "metric",
    "sort",
    "cache",
    "state",
    "model",
    "checkpoint",
    "forward",
    "backward",
    "single",
];
/// These begin the name of an option that takes no value, as in `--use-auth`.
const SWITCHES: &[&str] = &["use", "no", "enable", "disable"];
/// A long hexadecimal value of one of these is a digest, and not a key.
const DIGEST_WORDS: &[&str] = &[
    "rev", "revision", "commit", "checkout", "ref", "branch", "version", "hash", "checksum", "digest", "sha",
    "sha1", "sha256", "sha512", "md5", "id", "uuid",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    None,
    /// As with `key` and `token`: it depends on where the name stands, and on its value.
    Possible,
    Certain,
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub fn secrecy(name: &[u8]) -> Secrecy {
    let mut words = words(name).rev();
    let Some(last) = words.next() else { return Secrecy::None };
    let qualifier = words.next().unwrap_or_default();
    let ends_in = |ending: &&str| {
        last.len() >= ending.len()
            && last[last.len() - ending.len()..].eq_ignore_ascii_case(ending.as_bytes())
    };
    let is_ambiguous = is_among(last, AMBIGUOUS_WORDS);
    let is_qualified = (is_ambiguous || is_among(last, PLURALS)) && is_among(qualifier, SECRET_QUALIFIERS);
    if is_qualified || is_among(last, SECRET_WORDS) || SECRET_ENDINGS.iter().any(ends_in) {
        Secrecy::Certain
    } else if is_ambiguous && !is_among(qualifier, HARMLESS_QUALIFIERS) {
        Secrecy::Possible
    } else {
        Secrecy::None
    }
}

pub fn is_switch(name: &[u8]) -> bool {
    words(name).next().is_some_and(|first| is_among(first, SWITCHES))
}

pub fn names_digest(name: &[u8]) -> bool {
    words(name).next_back().is_some_and(|last| is_among(last, DIGEST_WORDS))
}

pub fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|each| word.eq_ignore_ascii_case(each.as_bytes()))
}

/// The words of `--hub-token`, `wandb.api_key` or `hfToken`.
fn words(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split(|byte| !byte.is_ascii_alphanumeric())
        .flat_map(|part| part.chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase())))
}
