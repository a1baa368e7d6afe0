"""The Ray recipe in docs/jobs.md, on real Ray Tune. The case ray_tune covers `vramwhy run`."""

import os
import re

import pytest
from case_runs import CASES, packages_of, prepare, program_of
from diagnosis_score import judge
from harness import ROOT

FOLDER_IN_THE_DOCS = "/mnt/runs/today"


@pytest.mark.slow
def test_the_recipe_for_a_cluster(machine):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "jobs.md").read_text(), re.DOTALL)
    (recipe,) = (block for block in blocks if "ray.init" in block)
    assert FOLDER_IN_THE_DOCS in recipe
    recipe = recipe.replace(FOLDER_IN_THE_DOCS, str(machine.folder))

    case = CASES["ray_tune"][1]
    prepare(machine, "ray_tune")
    program = program_of(machine, case)
    # The case's own arguments keep Ray on loopback, so the recipe's call must get them too.
    source, calls = re.subn(
        r"^ray\.init\((.*?)\)$",
        lambda call: f"import functools\nray.init = functools.partial(ray.init, {call[1]})\n{recipe}",
        program.read_text(),
        flags=re.DOTALL | re.MULTILINE,
    )
    assert calls == 1
    program.write_text(source)

    packages = packages_of(case)
    path = os.pathsep.join([str(machine.binary.parent), machine.environ(packages)["PATH"]])
    result = machine.call(*case["command"], packages=packages, env={"PATH": path})
    assert result.returncode == 0, result.stderr
    report = machine.report()
    assert any(process["oom"] for process in report["processes"])
    assert judge(case, report, machine.text()) is None
