//! Masks obvious secrets in a command line, since recordings are made to be passed around.

const MASK: &[u8] = b"***";
const SECRET_WORDS: &[&str] =
    &["token", "secret", "password", "passwd", "pwd", "key", "apikey", "auth", "credential", "credentials"];
const TOKEN_PREFIXES: &[&str] = &["hf_", "sk-", "ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "AKIA"];
const SHORTEST_TOKEN: usize = 20;

/// The arguments with secret values replaced. It looks inside each one too, for `sh -c "..."`.
pub fn mask_secrets<'a>(arguments: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let mut value_is_next = false;
    let mut mask_argument = |argument: &[u8]| {
        if std::mem::take(&mut value_is_next) && !argument.starts_with(b"--") {
            return MASK.to_vec();
        }
        let mask_word = |word: &[u8]| {
            let is_value =
                std::mem::replace(&mut value_is_next, word.starts_with(b"-") && names_secret(word));
            if (is_value && !word.starts_with(b"--")) || looks_like_token(word) {
                MASK.to_vec()
            } else {
                mask_inside(word)
            }
        };
        argument.split(|&byte| byte == b' ').map(mask_word).collect::<Vec<_>>().join(&b' ')
    };
    arguments.into_iter().map(&mut mask_argument).collect()
}

/// Only the last word counts, so that `--max-tokens` and `--token-budget` stay readable.
fn names_secret(name: &[u8]) -> bool {
    let last = name.rsplit(|byte| b"-_.".contains(byte)).next().unwrap_or(name);
    !name.contains(&b'=') && SECRET_WORDS.iter().any(|word| last.eq_ignore_ascii_case(word.as_bytes()))
}

fn looks_like_token(word: &[u8]) -> bool {
    word.len() >= SHORTEST_TOKEN
        && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
}

/// Masks the value of `name=value`, and the user and password of `scheme://user:password@host`.
fn mask_inside(word: &[u8]) -> Vec<u8> {
    if let Some(equals) = word.iter().position(|&byte| byte == b'=')
        && (names_secret(&word[..equals]) || looks_like_token(&word[equals + 1..]))
    {
        return [&word[..=equals], MASK].concat();
    }
    if let Some(scheme) = word.windows(3).position(|window| window == b"://") {
        let (head, rest) = word.split_at(scheme + 3);
        let authority = rest.split(|&byte| byte == b'/').next().unwrap_or(rest);
        if let Some(at) = authority.iter().rposition(|&byte| byte == b'@') {
            return [head, MASK, &rest[at..]].concat();
        }
    }
    word.to_vec()
}

#[cfg(test)]
mod tests {
    fn masked(arguments: &[&str]) -> String {
        String::from_utf8(super::mask_secrets(arguments.iter().map(|text| text.as_bytes())).join(&b'|'))
            .unwrap()
    }

    #[test]
    fn secrets_are_masked_and_ordinary_options_are_not() {
        assert_eq!(masked(&["--hf_token", "a b", "--max-tokens", "9"]), "--hf_token|***|--max-tokens|9");
        assert_eq!(masked(&["--api-key=x", "db.password=y", "lr=3"]), "--api-key=***|db.password=***|lr=3");
        assert_eq!(
            masked(&["sh", "-c", "HF_TOKEN=x run --secret y z"]),
            "sh|-c|HF_TOKEN=*** run --secret *** z"
        );
        assert_eq!(masked(&["https://me:pw@example.org/a@b"]), "https://***@example.org/a@b");
        assert_eq!(masked(&["hf_abcdefghijklmnopqrstuvwxyz", "hf_train.py"]), "***|hf_train.py");
        assert_eq!(masked(&["--use-auth", "--epochs", "3"]), "--use-auth|--epochs|3");
    }
}
