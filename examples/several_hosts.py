"""One lasso from the rows of several processes, none of which sees another's rows.

python examples/several_hosts.py          starts two processes on this machine
srun python examples/several_hosts.py     runs one process for each Slurm task
"""

import os
import socket
import subprocess
import sys

import jax
import numpy as np

import jaxreg

N_PROCESSES = 2
TRUTH = np.array([3.0, 0, 0, -2, 0, 0, 1, 0])


def own_rows(process):
    """Stands for reading this host's own files. Later processes have more of them."""
    rng = np.random.default_rng(process)
    for _ in range(2 + 3 * process):
        X = rng.normal(size=(20_000, len(TRUTH)))
        yield X, X @ TRUTH + rng.normal(size=len(X))


def work():
    process = jax.process_index()
    model = jaxreg.fit_across_hosts(jaxreg.LassoCV(), own_rows(process))
    print(f"process {process}: alpha {model.alpha_:.4f}, coef {model.coef_.round(2) + 0}")


def start_here():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = ([sys.executable, __file__, address, str(i)] for i in range(N_PROCESSES))
    # Processes on one machine would otherwise all claim the same card.
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    statuses = [process.wait() for process in processes]
    if any(statuses):
        sys.exit(f"the processes ended with {statuses}")


if len(sys.argv) == 3:
    address, process = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(address, N_PROCESSES, process, coordinator_bind_address=address)
    work()
elif "SLURM_STEP_NUM_TASKS" in os.environ:
    jax.distributed.initialize()
    work()
else:
    start_here()
