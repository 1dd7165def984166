"""Python processes of the tests' own, for what JAX settles once at its start."""

import os
import subprocess
import sys
from pathlib import Path

from tests.solvers.quick_jit import FLAGS

ROOT = Path(__file__).parents[2]


def start(*arguments, n_devices=1):
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(n_devices),
        "XLA_FLAGS": FLAGS,
        "PYTHONPATH": str(ROOT),
        "no_proxy": "127.0.0.1",
    }
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes, seconds=300):
    """Each one's output. None is left running."""
    try:
        return [process.communicate(timeout=seconds)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
