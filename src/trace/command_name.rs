//! Enough of another process's command to recognise it by. The rest is not ours to pass around.

use vramwhy_format::mask_arguments;

use crate::units::base_name;

const LONGEST_WORD: usize = 60;
const SCRIPT_ENDINGS: &[&str] = &[".py", ".sh", ".jl", ".R", ".js", ".jar"];

/// The program, and its script, module or subcommand: `python3 serve.py`, or `python3 vllm serve`.
/// A name comes out as it went in.
pub fn command_name(command_line: &str) -> String {
    let words = mask_arguments(command_line.split(['\0', ' ', '\n']).filter(|word| !word.is_empty()));
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let Some((program, arguments)) = words.split_first() else { return String::new() };
    let mut kept = vec![base_name(program)];
    let is_python = kept[0].starts_with("python");
    // Python's own switches come first, as in `python -u train.py`.
    let is_switch =
        |word: &&&str| is_python && word.len() == 2 && word.starts_with('-') && !word.ends_with(['c', 'm']);
    match arguments[arguments.iter().take_while(is_switch).count()..] {
        ["-m", module, ..] if is_python => kept.extend(["-m", module]),
        [script, ..] if is_script(script) => kept.push(base_name(script)),
        // A package's command, as in `python /env/bin/vllm serve`.
        [command, ref rest @ ..] if is_python && !command.starts_with('-') => {
            kept.push(base_name(command));
            kept.extend(rest.first().filter(|word| is_subcommand(word)));
        }
        [word, ..] if is_subcommand(word) => kept.push(word),
        _ => {}
    }
    let cut = |word: &&str| word.chars().take(LONGEST_WORD).collect::<String>();
    kept.iter().map(cut).collect::<Vec<_>>().join(" ")
}

fn is_script(word: &str) -> bool {
    !word.starts_with('-') && SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

fn is_subcommand(word: &str) -> bool {
    const LONGEST: usize = 12;
    word.len() <= LONGEST && word.bytes().all(|byte| byte.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_and_what_it_runs_are_kept() {
        for (command, name) in [
            ("/env/bin/python3.11 -u /home/me/serve.py --patient Jane", "python3.11 serve.py"),
            ("python -m ipykernel_launcher -f /run/kernel-1.json", "python -m ipykernel_launcher"),
            ("/env/bin/python /env/bin/vllm serve org/private-model", "python vllm serve"),
            ("python -c import x; x.login('word')", "python"),
            ("/usr/bin/ollama\0runner\0--port\0one", "ollama runner"),
            ("./solver -p word", "solver"),
            ("ray::Worker.train\0\0\0", "ray::Worker.train"),
            ("", ""),
        ] {
            assert_eq!((command_name(command).as_str(), command_name(name).as_str()), (name, name));
        }
    }
}
