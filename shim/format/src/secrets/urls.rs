//! Finds the user and password of a URL, and a key in its path. Its query is names and values.

use std::ops::Range;

use super::shapes::{is_hexadecimal, is_random};
use super::{end_of_run, is_blank, is_quote, runs};

pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let starts: Vec<usize> = (0..text.len()).filter(|&at| text[..at].ends_with(b"://")).collect();
    for (index, &start) in starts.iter().enumerate() {
        let up_to_next =
            &text[..starts.get(index + 1).map_or(text.len(), |&next| next - b"://".len()).max(start)];
        let end = end_of_run(up_to_next, start, |byte| !is_blank(byte) && !is_quote(byte));
        found.extend(credentials(&text[start..end]).map(|inside| start + inside.start..start + inside.end));
        if text[..start].ends_with(b"http://") || text[..start].ends_with(b"https://") {
            found.extend(keys_in_path(text, start..end));
        }
    }
    found
}

/// `url` is what follows the scheme.
fn credentials(url: &[u8]) -> Option<Range<usize>> {
    let last_at = |text: &[u8]| text.iter().rposition(|&byte| byte == b'@');
    let authority = &url[..end_of_run(url, 0, |byte| byte != b'/')];
    if let Some(at) = last_at(authority) {
        return Some(0..at);
    }
    let colon = authority.iter().position(|&byte| byte == b':')?;
    let after_digits = end_of_run(authority, colon + 1, |byte| byte.is_ascii_digit());
    // An IPv6 address, a port, or the place for one in a template.
    let is_host = url.starts_with(b"[") || !url.get(after_digits).is_some_and(u8::is_ascii_alphabetic);
    if is_host {
        return None;
    }
    // The password has a slash in it, or else the text was cut before the host.
    match last_at(url) {
        Some(at) => Some(0..at),
        None if authority.len() == url.len() && !authority[..colon].contains(&b'.') => {
            Some(colon + 1..url.len())
        }
        None => None,
    }
}

/// A webhook's address is its secret. Elsewhere a hexadecimal piece is a commit or a digest.
fn keys_in_path(text: &[u8], url: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let is_hook = text[url.clone()].windows(4).any(|window| window == b"hook");
    let path = end_of_run(&text[..url.end], url.start, |byte| byte != b'/');
    let query = end_of_run(&text[..url.end], path, |byte| byte != b'?');
    let segments =
        runs(text, path..query, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    segments.filter(move |segment| {
        let mut pieces = text[segment.clone()].split(|byte| !byte.is_ascii_alphanumeric());
        pieces.any(|piece| is_random(piece) && (is_hook || !is_hexadecimal(piece)))
    })
}
