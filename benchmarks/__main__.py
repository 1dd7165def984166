"""Race jaxreg against its peers: `python -m benchmarks [JOB ...]`, such as D1 or E for all E jobs.

A module lists its jobs in `JOBS`, as {name: (description, target ratio, function making a Race)}.
"""

import importlib
import sys

from benchmarks import harness

MODULES = ["descents", "exact", "research", "command_line"]


def main(prefixes):
    importlib.import_module("jaxreg.estimators.linear")  # So that no first call times an import.
    print(harness.HEADER)
    for module in MODULES:
        jobs = importlib.import_module(f"benchmarks.{module}").JOBS
        for name, (description, target, make_race) in jobs.items():
            if name.startswith(tuple(prefixes) or ""):
                result = harness.run(make_race())
                print(harness.row(f"{name} {description}", result, target), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
