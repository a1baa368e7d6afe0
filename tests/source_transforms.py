"""Changes to a program's source that keep its fault, its variables and its line numbers."""

import ast
import re

from harness import CARD, GIB

LARGE_CARD = 80 * GIB


def on_a_full_card(source):
    """For a LARGE_CARD. A model that is used before and after the program leaves it the room of a CARD."""
    # The cases size themselves to the card, and must not grow with it.
    source = re.sub(r"torch\.cuda\.mem_get_info\(\w*\)\[1\]", str(CARD), source)
    source = re.sub(
        r"(set_per_process_memory_fraction)\((.*)\)",
        rf"\1(1 - (1 - (\2)) * {CARD / LARGE_CARD})",
        source,
    )
    return _wrapped(source, "import pretrained; backbone = pretrained.load()", "pretrained.probe(backbone)")


def in_a_thread(source):
    """The program's variables become locals of a thread, which dies of the error."""
    start = "import threading; worker = threading.Thread(target=work); worker.start(); worker.join()"
    return _wrapped(source, "def work():", start)


def caught_and_logged(source):
    return _wrapped(source, "try:", "except Exception:\n    import logging; logging.exception('it failed')")


def renamed(source, new_names):
    """`new_names` maps the names of the program's functions and methods to others."""
    taken = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    for old, new in new_names.items():
        assert f"def {old}(" in source and new not in taken
        source = re.sub(rf"\b{old}\b", new, source)
    return source


def _wrapped(source, opening, closing):
    """Puts `opening` on the blank line after the imports, so that no line moves, and `closing` at the end."""
    imports = [node for node in ast.parse(source).body if isinstance(node, (ast.Import, ast.ImportFrom))]
    lines, blank = source.splitlines(), imports[-1].end_lineno
    assert not lines[blank]
    indent = "    " if opening.endswith(":") else ""
    return "\n".join([*lines[:blank], opening, *(indent + line for line in lines[blank + 1 :]), closing, ""])


def with_remedy(source, remedy, line):
    """A case's source with a remedy applied as it is written. `line` is where the step began that failed."""
    if batch := re.search(r"a batch of (\d+)", remedy):
        source, count = re.subn(
            r"\b1 if SMALL_BATCH else|(?<=if SMALL_BATCH:\n    batch_size = )1", "@", source
        )
        assert count == 1
        source = source.replace("= @\n", f"= {batch[1]}\n").replace("@", f"{batch[1]} if SMALL_BATCH else")
        source = re.sub(r"SMALL_BATCH = .*", "SMALL_BATCH = True", source)
    if accumulation := re.search(r"gradients of (\d+) batches", remedy):
        source, count = re.subn(
            r"(loss = .*)\n *(loss.backward\(\))", rf"for _ in range({accumulation[1]}): \1; \2\n", source
        )
        assert count == 1
    tree = ast.parse(source)
    for written in re.findall(r"[Ss]et `(.*?)`", remedy):
        new = ast.parse(written).body[0].value
        (call,) = (
            it
            for it in ast.walk(tree)
            if isinstance(it, ast.Call) and ast.unparse(it.func).endswith(new.func.id)
        )
        call.keywords = list({keyword.arg: keyword for keyword in call.keywords + new.keywords}.values())
    for written in re.findall(r"[Cc]all `(.*?)`", remedy):
        place = next(place for place, statement in enumerate(tree.body) if statement.end_lineno >= line)
        tree.body.insert(place, ast.parse(written).body[0])
    assert ast.unparse(tree) != ast.unparse(ast.parse(source)) or batch, f"nothing to apply in: {remedy}"
    return ast.unparse(tree)
