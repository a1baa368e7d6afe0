//! Masks secrets in free text, since recordings are made to be passed around.
//!
//! A secret is known by the name that it is given, by its own shape, or by its place in a URL. The
//! text may be a command line, a shell script, a line of source, an error or a dictionary key, and
//! may have been cut short.

mod names;
mod shapes;
#[cfg(test)]
mod tests;
mod urls;
mod values;

use std::ops::Range;

const MASK: &[u8] = b"***";
/// Ends each argument of a command line, as in /proc.
const END_OF_ARGUMENT: u8 = 0;

/// `text` with each secret replaced by `***`. UTF-8 stays UTF-8.
///
/// Mask before cutting a text to length, where there is the choice: half a secret is harder to know.
pub fn mask_text(text: &[u8]) -> Vec<u8> {
    let mut secrets = values::find(text);
    secrets.extend(shapes::find(text));
    secrets.extend(urls::find(text));
    secrets.sort_by_key(|secret| secret.start);

    let mut masked = Vec::with_capacity(text.len());
    let mut done = 0;
    for secret in secrets {
        if secret.start > done || masked.is_empty() {
            masked.extend_from_slice(&text[done..secret.start]);
            masked.extend_from_slice(MASK);
        }
        done = done.max(secret.end);
    }
    masked.extend_from_slice(&text[done..]);
    masked
}

/// [`mask_text`] for a string.
pub fn mask_string(text: &str) -> String {
    String::from_utf8_lossy(&mask_text(text.as_bytes())).into_owned()
}

/// [`mask_text`] for a command line, in which one argument can name the next.
pub fn mask_arguments<T: AsRef<[u8]>>(arguments: impl IntoIterator<Item = T>) -> Vec<String> {
    let mut line = Vec::new();
    for argument in arguments {
        line.extend_from_slice(argument.as_ref());
        line.push(END_OF_ARGUMENT);
    }
    String::from_utf8_lossy(&mask_text(&line)).split_terminator('\0').map(str::to_owned).collect()
}

/// Where the bytes from `start` on stop being `wanted`.
fn end_of_run(text: &[u8], start: usize, wanted: impl Fn(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|&&byte| wanted(byte)).count()
}

/// Each longest stretch of `wanted` bytes inside `within`.
fn runs(
    text: &[u8],
    within: Range<usize>,
    wanted: impl Fn(u8) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let text = &text[..within.end];
    let mut end = within.start;
    std::iter::from_fn(move || {
        let start = end_of_run(text, end, |byte| !wanted(byte));
        end = end_of_run(text, start, &wanted);
        (start < end).then_some(start..end)
    })
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

fn is_blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == END_OF_ARGUMENT
}
