"""Hours of work under a size cap that is reached many times over."""

import json
import os
from pathlib import Path

from harness import MIB, PROGRAMS, line_of, traced
from pytest import approx
from sim_harness import cu, start

LEAKS = {
    # For each leak: the finding's kind, severity and line, the bytes leaked at a time, and the steps between.
    "late_leak_of_results": ("growing-container", "warning", "result = tensor(4 * MIB)", 4 * MIB, 50),
    "late_native_leak": ("native-leak", "warning", "from_driver(8 * MIB)", 8 * MIB, 700),
    # This one needs two weeks to fill the card.
    "rare_leak": ("growing-container", "note", "kept.append(tensor(40 * MIB))", 40 * MIB, 1500),
}
HEALTHY = ["buffer_that_is_emptied", "ring", "warm_up", "three_peaks"]
STEPS_IN_AN_HOUR = 1800


def run_for_hours(machine, scenarios):
    """Each scenario's process and findings, once its totals have been checked."""
    clock = machine.compile("fake_clock.c", "-shared", "-fPIC")
    env = {"LD_PRELOAD": clock, "VRAMWHY_MAX_SIZE": "1MiB"}
    result = machine.run("python", PROGRAMS / "long_jobs.py", *scenarios, packages="torch-2.11", env=env)
    report, outcomes = machine.report(), {}
    for counted in map(json.loads, result.stdout.splitlines()):
        (process,) = (each for each in report["processes"] if each["pid"] == counted["pid"])
        assert process["devices"][0]["tensors"] == counted["tensors"], counted["scenario"]
        assert process["duration_seconds"] > 11 * 3600 and 0.8 * MIB < counted["largest"] <= MIB
        # A chunk holds a thirty-second of the cap.
        assert int(max(machine.folder.glob(f"*-{counted['pid']}-*.vw")).suffixes[-2][1:]) > 3 * 32
        outcomes[counted["scenario"]] = (
            process,
            [it for it in report["findings"] if it["pid"] == counted["pid"]],
        )
    assert list(outcomes) == list(scenarios)
    return outcomes


def test_slow_leaks_that_began_hours_before_have_their_line_and_rate(machine):
    for scenario, (_, (finding,)) in run_for_hours(machine, LEAKS).items():
        kind, severity, line, gain, spacing = LEAKS[scenario]
        assert (finding["kind"], finding["severity"]) == (kind, severity), finding
        assert line_of("long_jobs.py", line) in [site["line"] for site in finding["sites"][:2]]
        assert finding["bytes_per_hour"] == approx(gain * STEPS_IN_AN_HOUR / spacing, rel=0.01)
        if kind != "native-leak":
            # A line that runs only when it leaks has steps of its own.
            steps = spacing if scenario == "rare_leak" else 1
            assert finding["bytes_per_step"] == approx(gain * steps / spacing, rel=0.02), finding
            assert finding["seconds_left"] == approx(2 * steps * finding["steps_left"], rel=0.02)


def test_bounded_growth_raises_no_alarm_and_every_peak_stays_exact(machine):
    outcomes = run_for_hours(machine, HEALTHY)
    assert [finding for _, findings in outcomes.values() for finding in findings] == []
    (device,) = outcomes["three_peaks"][0]["devices"]
    assert device["peak_in_use_bytes"] == device["moments"]["peak"]["in_use_bytes"] == 1400 * MIB
    assert device["driver"]["peak_bytes"] == 1802 * MIB


def test_a_program_that_keeps_making_code_stays_bounded(machine):
    code = """
import os, torch
first = torch.empty(1 << 20, device="cuda")
template, resident = compile("torch.empty(8, device='cuda')", "", "exec"), []
for number in range(200_000):
    exec(template.replace(co_filename=f"<{number:0300}>"))
    if number % 1000 == 0:
        resident.append(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))
print(max(resident) - resident[0])
"""
    # The names alone come to 60 MB.
    assert int(machine.run("python", "-c", code, packages="torch-2.11").stdout) < 32 * MIB
    device = machine.device("--at", "end")
    assert device["tensors"]["allocations"] == 200_001
    assert device["moments"]["end"]["rows"][0]["site"]["line"] == 3


@traced(VRAMWHY_MAX_SIZE="1MiB")
def test_the_cap_never_touches_a_file_that_has_taken_a_chunks_place():
    start()
    folder, own = Path(os.environ["VRAMWHY_DIR"]), Path("own.txt").absolute()

    def work_until(index):
        while not any(folder.glob(f"*.{index:06}.vw")):
            for _ in range(200):
                cu("cuMemFree_v2", cu.make("cuMemAlloc_v2", MIB))

    work_until(5)
    linked, replaced = sorted(folder.glob("*.vw"))[2:4]
    for path in own, Path("other.txt"):
        path.write_text("mine" * 10_000)
    linked.unlink()
    linked.symlink_to(own)
    Path("other.txt").replace(replaced)
    work_until(45)
    assert linked.read_text() == replaced.read_text() == "mine" * 10_000
