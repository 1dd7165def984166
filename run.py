"""Set up an environment beside this file, then run the demo or the tests in it.

python3 run.py demo
python3 run.py test [pytest's options]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
FOLDER = Path(os.environ.get("JAXREG_VENV", ROOT / ".venv"))
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": (".", ["jaxreg", "demo"]),
    "test": (".[test]", ["pytest", "-q", "--dist=worksteal", f"-n{min(os.cpu_count() or 1, 4)}"]),
}


def main(task="", *options):
    if task not in TASKS:
        sys.exit(__doc__)
    if not PYTHON.exists():
        venv.create(FOLDER, with_pip=True)
    package, command = TASKS[task]
    install = ["uv", "pip", "install", "-q", "--python", PYTHON, "-e", package]
    for step in (["pip", "install", "-q", "uv"], install, [*command, *options]):
        if failure := subprocess.call([PYTHON, "-m", *step], cwd=ROOT):
            sys.exit(failure)


if __name__ == "__main__":
    main(*sys.argv[1:])
