"""Runs the example contracts, then offers one of them a checkpoint that took a shortcut."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).absolute().parent


def pytest(title, *arguments):
    print(f"\n{title}\n$ pytest {' '.join(arguments)}\n", flush=True)
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], check=False).returncode


def shows_a_regression(report):
    """A red build is not enough, since a crash gives one too."""
    checks = json.loads(report.read_bytes())["checks"] if report.exists() else []
    results = [result for check in checks for result in check["results"]]
    regressed = any(result["status"] == "fail" and result["baseline"] is not None for result in results)
    return regressed and all(check["status"] != "error" for check in checks)


def main(page):
    examples = Path(os.path.relpath(EXAMPLES))
    if pytest("1. The example contracts pass.", str(examples), "-q") != 0:
        sys.exit("The demo went wrong: the example contracts should pass.")
    page.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        code = pytest(
            "2. A new thermometer is more accurate than the last release, but it leans on the serial number.",
            str(examples / "thermometer" / "thermometer.contract.yaml"),
            "-q",
            f"--invariance-checkpoint={examples / 'thermometer' / 'ridge.pt'}",
            f"--invariance-html={page}",
            f"--invariance-json={report}",
        )
        if code != 1 or not shows_a_regression(report) or not page.exists():
            sys.exit("The demo went wrong: ridge.pt should be reported as a regression from the last release.")
    print(f"\nThe contract caught the shortcut, as it should. To see the report, open {page}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=os.path.relpath(EXAMPLES.parent / "build" / "demo.html"))
    main(parser.parse_args().page)
