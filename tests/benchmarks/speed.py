"""Prints the table of docs/performance.md. Usage: speed.py GISKARD_PYTHON [SECTION ...]

It needs the public data sets in ../shared, and a machine that is doing nothing else.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import lay_out

HERE = Path(__file__).resolve().parent
GISKARD = Path(sys.argv[1]).absolute()


def started(*command):
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=FOLDER, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
    return time.perf_counter() - start, done.stdout


def measured(*runs, repeats=3):
    """Each script's median figures, with `process` for its whole time. They take turns, so drift hits all alike."""
    found = [[] for _ in runs]
    for _ in range(repeats):
        for own, (script, *arguments) in zip(found, runs, strict=True):
            process, out = started(
                GISKARD if "giskard" in script else sys.executable, HERE / f"{script}.py", *arguments
            )
            own.append({**json.loads(out.splitlines()[-1]), "process": process})
    return [{key: statistics.median(each[key] for each in own) for key in own[0]} for own in found]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def cost(run):
    return f"{run['seconds']:.3g} s, {run['rows']:,.0f} rows"


def text():
    ours, giskard, floor = measured(("with_contract", "text"), ("with_giskard", "text"), ("by_hand", "text"), repeats=1)
    row("Text", cost(ours), f"Giskard: {cost(giskard)}", f"{giskard['seconds'] / ours['seconds']:.1f} times as fast")
    row("", "", f"the floor: {cost(floor)}", f"{ours['seconds'] / floor['seconds']:.2f} of its time")


def table():
    runs = (
        ("with_contract", "table10", "--full"),
        ("with_contract", "table10"),
        ("with_giskard", "table"),
        ("by_hand", "table"),
    )
    full, default, giskard, floor = measured(*runs)
    for name, ours in [("Table, every row", full), ("Table, by default", default)]:
        row(name, cost(ours), f"Giskard: {cost(giskard)}", f"{giskard['seconds'] / ours['seconds']:.1f} times as fast")
    pytest = sys.executable, "-m", "pytest", "table10.contract.yaml", "--invariance-full"
    whole = statistics.median(started(*pytest)[0] for _ in range(3))
    row(
        "Table, every row, whole process",
        f"{whole:.2f} s",
        f"a script: {floor['process']:.2f} s",
        f"{whole / floor['process']:.2f} of its time",
    )
    (tenfold,) = measured(("with_contract", "table100", "--full"))
    row(
        "Table, ten times the rows",
        cost(tenfold),
        cost(full),
        f"{tenfold['seconds'] / full['seconds']:.1f} times the time",
    )


def sound():
    (ours,) = measured(("with_contract", "sound"), repeats=1)
    row(
        "A sound model, 8 checks at 1%",
        cost(ours),
        "every row: 1,800,000",
        f"1/{1_800_000 / ours['rows']:.0f} of the rows",
    )


def images():
    ours, bare = measured(("with_contract", "resnet"), ("by_hand", "resnet"), repeats=1)
    rates = [run["rows"] / run["seconds"] for run in (ours, bare)]
    row(
        "ResNet-50, rotation and noise",
        f"{rates[0]:.1f} rows a second",
        f"bare: {rates[1]:.1f}",
        f"{rates[0] / rates[1]:.0%} of its rate",
    )


def memory():
    few, many, classes = measured(
        ("with_contract", "files111"), ("with_contract", "files1110"), ("with_contract", "classes"), repeats=1
    )
    sizes = [f"{run['seconds']:.3g} s, {run['megabytes']:,.0f} MB" for run in (many, few)]
    row("Image files, ten times the rows", *sizes, f"{many['seconds'] / few['seconds']:.1f} times the time")
    row("1,000 classes on 50,000 rows", f"{classes['seconds']:.3g} s, {classes['megabytes']:,.0f} MB", "", "")


def idle():
    """Whole runs differ by more than the plugin costs, so this times its import and its hooks."""
    script = """if True:
        import time, pytest
        start = time.perf_counter()
        import pytest_invariance.plugin.hooks
        spent = time.perf_counter() - start
        from pluggy._hooks import HookImpl
        begin = HookImpl.__init__
        def timing(self, plugin, name, function, options):
            begin(self, plugin, name, function, options)
            def counted(*args):
                global spent
                start = time.perf_counter()
                try:
                    return function(*args)
                finally:
                    spent += time.perf_counter() - start
            if getattr(function, "__module__", "").startswith("pytest_invariance"):
                self.function = counted
        HookImpl.__init__ = timing
        pytest.main(["-q", "plain"])
        print(spent)
        """
    (FOLDER / "plain").mkdir()
    (FOLDER / "plain/test_plain.py").write_text("def test_plain(): assert 1 + 1 == 2")
    spent = statistics.median(float(started(sys.executable, "-c", script)[1].split()[-1]) for _ in range(9))
    row("A repo with no contracts", f"{1000 * spent:.1f} ms added", "", "")


with tempfile.TemporaryDirectory() as scratch:
    FOLDER = Path(scratch)
    lay_out(FOLDER)
    row("Workload", "pytest-invariance", "Against", "Ratio")
    row(*["---"] * 4)
    for section in (text, table, sound, images, memory, idle):
        if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
            section()
