"""One of the two processes of test_hosts.py: `python -m tests.devices.one_host ADDRESS NUMBER`."""

import itertools
import json
import os
import signal
import sys
import time

import jax
import numpy as np
import pandas as pd
from jax.sharding import NamedSharding, PartitionSpec

import jaxreg
from jaxreg.estimators import hosts
from tests.data_sets import synthetic, weights_for
from tests.devices.cases import outcome

X, y = synthetic(500, 4)
X, y, WEIGHTS = X[np.argsort(y)] + 1e3, np.sort(y), weights_for(y)
SHARES = slice(0, 73), slice(73, None)
MODELS = {
    "lasso": jaxreg.Lasso(0.1, standardize=True),
    "polynomial": jaxreg.LinearRegression(degree=2),
    "folds": jaxreg.RidgeCV([0.1, 100], cv=5),
}


def in_chunks(rows):
    parts = (np.array_split(values[rows], 3) for values in (X, y, WEIGHTS))
    return zip(*parts, strict=True)


def main(address, process):
    jax.distributed.initialize(
        address, 2, process, heartbeat_timeout_seconds=20, coordinator_bind_address=address
    )

    def report(name, model, chunks):
        try:
            found = outcome(jaxreg.fit_across_hosts(model, chunks))
            found = {key: np.asarray(values).tolist() for key, values in found.items()}
        except (ValueError, jaxreg.HostError) as error:
            found = f"{type(error).__name__}: {error}. Fitted: {hasattr(model, 'coef_')}"
        print("REPORT", json.dumps([name, found]), flush=True)

    def with_global_array():
        rows = NamedSharding(jax.make_mesh((2,), ("rows",)), PartitionSpec("rows"))
        yield jax.make_array_from_process_local_data(rows, X[:250]), y

    def dying():
        yield X, y
        os.kill(os.getpid(), signal.SIGKILL)

    for name, model in MODELS.items():
        report(name, model, in_chunks(SHARES[process]))
    report("no rows", jaxreg.Ridge(), [(X, y)] if process else [])
    report("options", jaxreg.Ridge(process), [(X, y)])
    report("names", jaxreg.Ridge(), [(pd.DataFrame(X, columns=list(("abcd", "abdc")[process])), y)])
    report("sgd", jaxreg.Ridge(solver="sgd"), [(X, y)])
    report("global array", jaxreg.Ridge(), with_global_array())
    # Process 0 would never finish by itself.
    hosts.ROLL_CALL_SECONDS, endless = 0.1, itertools.repeat((X, y))
    report("bad row", jaxreg.Ridge(), [(X, y), (X * np.nan, y)] if process else endless)
    start = time.monotonic()
    report("death", jaxreg.Ridge(), dying() if process else endless)
    print("REPORT", json.dumps(["seconds", time.monotonic() - start]), flush=True)
    os._exit(0)  # JAX's own farewell would wait out the dead process's heartbeat.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
