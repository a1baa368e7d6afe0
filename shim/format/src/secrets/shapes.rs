//! Finds secrets by their own shape: an issuer's prefix, or a long string that reads as no words.

use std::ops::Range;

use super::names::{is_name_byte, names_digest};
use super::{END_OF_ARGUMENT, end_of_run, is_quote, runs};

const ISSUER_PREFIXES: &[&str] = &[
    "hf_",
    "api_org_",
    "sk-",
    "sk_",
    "gsk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxa-",
    "xoxb-",
    "xoxp-",
    "pypi-",
    "npm_",
    "nvapi-",
    "wandb_v1_",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "eyJ",
];
const SHORTEST_AFTER_PREFIX: usize = 16;
/// Letters of both cases look less like a name, so fewer are needed.
const SHORTEST_IN_MIXED_CASE: usize = 20;
const SHORTEST_IN_ONE_CASE: usize = 24;
/// Names put a separator every few letters, and base64 one in 32.
const SHORTEST_MEAN_PIECE: usize = 7;

pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut previous: &[u8] = b"";
    for word in runs(text, 0..text.len(), |byte| is_name_byte(byte) || matches!(byte, b'/' | b'+')) {
        let content = &text[word.clone()];
        found.extend(runs(text, word.clone(), is_name_byte).filter_map(|name| issued_token(text, name)));
        found.extend(private_key(text, word.start));
        // `model@REVISION` is how a revision is pinned.
        let is_digest = names_digest(previous) || text[..word.start].ends_with(b"@");
        if is_base64(content) {
            found.push(word);
        } else if !is_path(content) {
            let parts = runs(text, word, |byte| byte != b'.');
            found.extend(parts.filter_map(|part| random_part(text, part, is_digest)));
        }
        previous = content;
    }
    found
}

/// A weaker test than [`is_random`], for a value whose name is a hint already.
pub fn could_be_secret(value: &[u8]) -> bool {
    const SHORTEST: usize = 8;
    let is_odd =
        |piece: &[u8]| piece.len() >= SHORTEST && (digit_changes(piece) >= 2 || word_share(piece) < 0.5);
    let is_uuid = value.len() == 36 && value.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uuid || (!is_path(value) && pieces(value).any(|piece| is_odd(piece) && !is_number(piece)))
}

/// Whether letters and digits were drawn by chance, and not chosen to be read.
pub fn is_random(piece: &[u8]) -> bool {
    is_random_in_mixed_case(piece)
        || (piece.len() >= SHORTEST_IN_ONE_CASE && digit_changes(piece) * 6 >= piece.len())
}

pub fn is_hexadecimal(piece: &[u8]) -> bool {
    piece.iter().all(u8::is_ascii_hexdigit)
}

fn is_random_in_mixed_case(text: &[u8]) -> bool {
    let case_changes = pairs(text, |one, next| one.is_ascii_lowercase() && next.is_ascii_uppercase());
    text.len() >= SHORTEST_IN_MIXED_CASE
        && case_changes > 0
        && (case_changes + digit_changes(text)) * 5 >= text.len()
        && word_share(text) < 0.5
}

/// It may hold slashes, dashes and underscores, and so pass for a path or a name.
fn is_base64(word: &[u8]) -> bool {
    let has = |bytes: &[u8]| word.iter().any(|byte| bytes.contains(byte));
    let is_of_one_alphabet = !(has(b".") || has(b"/+") && has(b"-_"));
    let is_plain_folder = |piece: &[u8]| piece.len() >= 3 && piece.iter().all(u8::is_ascii_lowercase);
    let begins_as_path = has(b"/") && pieces(word).next().is_some_and(is_plain_folder);
    is_of_one_alphabet
        && !begins_as_path
        && word.len() >= SHORTEST_MEAN_PIECE * pieces(word).count()
        && is_random_in_mixed_case(word)
}

/// From the first random piece of `part` to its end.
fn random_part(text: &[u8], part: Range<usize>, is_digest: bool) -> Option<Range<usize>> {
    if is_base64(&text[part.clone()]) {
        return Some(part);
    }
    let is_secret = |piece: &[u8]| is_random(piece) && !(is_digest && is_hexadecimal(piece));
    let mut pieces = runs(text, part.clone(), |byte| byte.is_ascii_alphanumeric());
    pieces.find(|piece| is_secret(&text[piece.clone()])).map(|piece| piece.start..part.end)
}

fn issued_token(text: &[u8], name: Range<usize>) -> Option<Range<usize>> {
    let content = &text[name.clone()];
    let rest = ISSUER_PREFIXES.iter().find_map(|prefix| content.strip_prefix(prefix.as_bytes()))?;
    let is_unbroken = pieces(rest).any(|piece| piece.len() >= SHORTEST_AFTER_PREFIX);
    let is_token = is_unbroken || is_random_in_mixed_case(rest);
    (is_token && !is_path(content)).then_some(name)
}

/// The body of a PEM key, if the word at `start` is the last of its heading.
fn private_key(text: &[u8], start: usize) -> Option<Range<usize>> {
    const LAST_WORD: &[u8] = b"KEY-----";
    if !text[..start].ends_with(b"PRIVATE ") || !text[start..].starts_with(LAST_WORD) {
        return None;
    }
    let dashes = text[..start].iter().rposition(|&byte| byte == b'-')?;
    let body = start + LAST_WORD.len();
    let end = end_of_run(text, body, |byte| byte != b'-' && byte != END_OF_ARGUMENT && !is_quote(byte));
    (text[dashes..].starts_with(b"-BEGIN") && end > body).then_some(body..end)
}

/// Whether it has a folder or a file's extension.
fn is_path(word: &[u8]) -> bool {
    const LONGEST_EXTENSION: usize = "safetensors".len();
    let extension = word.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
    let has_extension = extension.len() < word.len()
        && (1..=LONGEST_EXTENSION).contains(&extension.len())
        && extension.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    has_extension || word.contains(&b'/')
}

fn is_number(piece: &[u8]) -> bool {
    piece.iter().all(u8::is_ascii_digit)
}

fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|piece| !piece.is_empty())
}

fn pairs(text: &[u8], counts: impl Fn(u8, u8) -> bool) -> usize {
    text.windows(2).filter(|pair| counts(pair[0], pair[1])).count()
}

/// How often a letter and a digit are neighbours.
fn digit_changes(text: &[u8]) -> usize {
    let is_change = |one: u8, other: u8| one.is_ascii_alphabetic() && other.is_ascii_digit();
    pairs(text, |one, next| is_change(one, next) || is_change(next, one))
}

/// The share that could be words: three or more small letters with a vowel among them.
fn word_share(text: &[u8]) -> f32 {
    let is_word = |run: &&[u8]| run.len() >= 3 && run.iter().any(|byte| b"aeiouy".contains(byte));
    let in_words: usize =
        text.split(|byte| !byte.is_ascii_lowercase()).filter(is_word).map(<[u8]>::len).sum();
    in_words as f32 / text.len() as f32
}
