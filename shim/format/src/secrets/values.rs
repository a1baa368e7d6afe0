//! Finds the value that follows a secret's name, in the notations of shells, Python, JSON and HTTP.

use std::ops::Range;

use super::names::{self, Secrecy, is_among, is_name_byte};
use super::shapes::could_be_secret;
use super::{END_OF_ARGUMENT, end_of_run, is_blank, is_quote, runs};

/// In `Authorization: Bearer VALUE`.
const SCHEMES: &[&str] = &["Bearer", "Basic", "Token"];
const CONSTANTS: &[&str] = &["true", "false", "none", "null"];

/// What stands between a name and its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    /// `name=value`, `name:value` or `name: value`.
    Assignment,
    /// `name = value`, which is code.
    Statement,
    /// `--name value`, or two arguments.
    Space,
    /// `"--name", "value"`.
    Comma,
}

struct Value {
    range: Range<usize>,
    is_quoted: bool,
}

pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::<Range<usize>>::new();
    let mut calls = Calls::default();
    for name in runs(text, 0..text.len(), is_name_byte) {
        if found.last().is_none_or(|last| last.end <= name.start) {
            let is_in_call = calls.is_open_at(text, name.start);
            found.extend(secret_after(text, name, is_in_call));
        }
    }
    found
}

fn secret_after(text: &[u8], place: Range<usize>, is_in_call: bool) -> Option<Range<usize>> {
    let name = &text[place.clone()];
    if name == b"Bearer" && text.get(place.end) == Some(&b' ') {
        let value = read_value(text, place.end + 1, false).range;
        return could_be_secret(&text[value.clone()]).then_some(value);
    }
    let secrecy = names::secrecy(name);
    if secrecy == Secrecy::None {
        return None;
    }
    let before = place.start.checked_sub(1).map(|index| text[index]);
    let is_option = name.starts_with(b"-");
    let is_variable = !name.iter().any(u8::is_ascii_lowercase);
    let is_in_query = matches!(before, Some(b'?' | b'&'));
    // These are settings wherever they stand. Any other name may be a variable of a program.
    let is_setting = is_option || is_variable || is_in_query;

    let (link, start) = read_link(text, place.end)?;
    let begins_argument = text[start - 1] == END_OF_ARGUMENT;
    let fills_argument = begins_argument || (is_option && before == Some(END_OF_ARGUMENT));
    let Value { range, is_quoted } = read_value(text, skip_scheme(text, start), fills_argument);
    let value = &text[range.clone()];
    let is_literal = match link {
        Link::Assignment => is_quoted || is_option || is_in_query || !is_expression(value, is_in_call),
        Link::Statement => is_quoted,
        Link::Comma => is_quoted && is_setting && !value.starts_with(b"--"),
        Link::Space => {
            let is_dotted = name.contains(&b'.') && secrecy == Secrecy::Certain;
            let takes_value = is_option || (begins_argument && (is_variable || is_dotted));
            takes_value && !value.starts_with(b"--") && !names::is_switch(name)
        }
    };
    let is_secret = secrecy == Secrecy::Certain || is_setting || could_be_secret(value);
    (is_literal && is_secret && !is_harmless(value)).then_some(range)
}

/// Returns where the value starts, too.
fn read_link(text: &[u8], name_end: usize) -> Option<(Link, usize)> {
    let skip_spaces = |from| end_of_run(text, from, |byte| byte == b' ');
    // As in `environ["NAME"]`, or in JSON that is itself inside quotes.
    let closed = end_of_run(text, name_end, |byte| is_quote(byte) || matches!(byte, b'\\' | b']'));
    let sign = skip_spaces(closed);
    match text[sign..] {
        [b'=', b'=', ..] | [b':', b':', ..] => None,
        [b'=', ..] if sign > closed => Some((Link::Statement, skip_spaces(sign + 1))),
        [b'=', ..] => Some((Link::Assignment, sign + 1)),
        [b':', ..] => Some((Link::Assignment, skip_spaces(sign + 1))),
        [b',', ..] if closed > name_end => Some((Link::Comma, skip_spaces(sign + 1))),
        [END_OF_ARGUMENT, ..] if sign == name_end => Some((Link::Space, sign + 1)),
        _ => {
            let mut start = name_end;
            loop {
                match text[start..] {
                    [b' ' | b'\t', ..] => start += 1,
                    [b'\\', b'\n', ..] => start += 2,
                    _ => return (start > name_end).then_some((Link::Space, start)),
                }
            }
        }
    }
}

fn skip_scheme(text: &[u8], start: usize) -> usize {
    let end = end_of_run(text, start, |byte| byte.is_ascii_alphabetic());
    if text.get(end) == Some(&b' ') && is_among(&text[start..end], SCHEMES) { end + 1 } else { start }
}

fn read_value(text: &[u8], start: usize, fills_argument: bool) -> Value {
    if fills_argument {
        let end = end_of_run(text, start, |byte| byte != END_OF_ARGUMENT);
        return Value { range: start..end, is_quoted: false };
    }
    let (quote, inside) = match text[start..] {
        [quote, ..] if is_quote(quote) => (quote, start + 1),
        [b'\\' | b'b' | b'f' | b'r', quote, ..] if is_quote(quote) => (quote, start + 2),
        _ => {
            let end = (start..text.len()).find(|&at| ends_bare_value(text, at)).unwrap_or(text.len());
            return Value { range: start..end, is_quoted: false };
        }
    };
    let mut end = end_of_run(text, inside, |byte| byte != quote && byte != END_OF_ARGUMENT);
    if end > inside && text[end - 1] == b'\\' {
        end -= 1;
    }
    Value { range: inside..end, is_quoted: true }
}

/// A password may hold punctuation, so that ends it only before a space or another `name=`.
fn ends_bare_value(text: &[u8], at: usize) -> bool {
    let is_edge = |byte: u8| is_blank(byte) || is_quote(byte);
    if !matches!(text[at], b',' | b';' | b'&' | b')' | b'}') {
        return is_edge(text[at]);
    }
    let name_end = end_of_run(text, at + 1, is_name_byte);
    match text.get(name_end) {
        Some(b'=') => true,
        next => name_end == at + 1 && next.is_none_or(|&byte| is_edge(byte)),
    }
}

/// Whether an unquoted value is code, as in `login(token=token)` or `key=os.environ["K"]`.
fn is_expression(value: &[u8], is_in_call: bool) -> bool {
    is_in_call || matches!(value.get(end_of_run(value, 0, is_name_byte)), Some(b'(' | b'['))
}

/// A path, a constant, a special token such as `<pad>`, or the name of a variable that holds the secret.
fn is_harmless(value: &[u8]) -> bool {
    match value {
        [] | [b'/', ..] | [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        [b'$', b'{' | b'(', ..] | [b'<', .., b'>'] => true,
        [b'$', name @ ..] => name.iter().all(|&byte| is_name_byte(byte) && !byte.is_ascii_lowercase()),
        _ => is_among(value, CONSTANTS),
    }
}

/// Counts the brackets of function calls that are open. A shell's brackets follow no name.
#[derive(Default)]
struct Calls {
    read: usize,
    open: usize,
    quote: Option<u8>,
}

impl Calls {
    /// Inside a string it is text again, as in `system("PASSWORD=x run")`.
    fn is_open_at(&mut self, text: &[u8], position: usize) -> bool {
        for at in self.read..position {
            match text[at] {
                END_OF_ARGUMENT => (self.open, self.quote) = (0, None),
                byte if self.quote == Some(byte) => self.quote = None,
                _ if self.quote.is_some() => {}
                byte if is_quote(byte) && self.open > 0 => self.quote = Some(byte),
                b'(' if self.open > 0 || (at > 0 && is_name_byte(text[at - 1])) => self.open += 1,
                b')' => self.open = self.open.saturating_sub(1),
                _ => {}
            }
        }
        self.read = position;
        self.open > 0 && self.quote.is_none()
    }
}
