"""`--help` and shell completions."""

import re
import subprocess

import pytest

COMPLETE = """
source <("$0" completions bash)
COMP_WORDS=(vramwhy "$@") COMP_CWORD=$#
[[ $(complete -p vramwhy) =~ -F\\ ([^ ]+) ]]
"${BASH_REMATCH[1]}" vramwhy "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


def subcommands(machine):
    listing = machine.vramwhy("--help", check=True).stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    names = re.findall(r"^  (\S+)", listing, re.MULTILINE)
    assert {"run", "report", "doctor"} < set(names)
    return names


def test_every_command_has_examples_and_its_help_fits_the_screen(machine):
    lacking = []
    for name in ["", *subcommands(machine)]:
        if name != "help":
            text = machine.vramwhy(*name.split(), "--help", env={"COLUMNS": 80}, check=True).stdout
            assert max(map(len, text.splitlines())) <= 80, text
            if not re.search(rf"^Examples?:\n(.+\n)*?.*vramwhy {name}", text, re.MULTILINE):
                lacking.append(name)
    assert lacking == []


def test_bash_completes_commands_options_and_values(machine):
    def complete(*words):
        return set(machine.call("bash", "-c", COMPLETE, machine.binary, *words, check=True).stdout.split())

    assert {word for word in complete("") if word[0] != "-"} == set(subcommands(machine))
    assert complete("do") == {"doctor"} and complete("report", "--j") == {"--json"}
    assert complete("completions", "z") == {"zsh"}


@pytest.mark.parametrize("shell", ["bash", "elvish", "fish", "powershell", "zsh"])
def test_no_shell_is_offered_an_internal_command(machine, shell):
    script = machine.vramwhy("completions", shell, check=True).stdout
    assert "no-holders" in script and "internal" not in script


def test_an_unknown_shell_is_explained_and_a_closed_pipe_is_no_error(machine):
    result = machine.vramwhy("completions", "csh")
    assert result.returncode == 2 and "bash, elvish, fish" in result.stderr
    closed = subprocess.Popen([machine.binary, "completions", "bash"], stdout=subprocess.PIPE)
    closed.stdout.close()
    assert closed.wait() == 0
