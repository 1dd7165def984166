"""What every benchmark shares: its data, the independent gap, and side-by-side timing."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

WANTED_GAP = 1e-6
HOPELESS_SECONDS = 10
SPINNING_SECONDS = 0.15
"""BLAS's threads keep a core busy for a tenth of a second after the call that used them."""


def make_data(n_rows, n_features, correlation=0.6, seed=0):
    """Neighbouring columns correlated, a sparse truth, and a signal three times the noise."""
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((n_features, n_rows))
    for j in range(1, n_features):
        columns[j] *= np.sqrt(1 - correlation**2)
        columns[j] += correlation * columns[j - 1]
    coef = np.zeros(n_features)
    support = rng.choice(n_features, max(1, min(n_features, n_rows) // 10), replace=False)
    coef[support] = rng.standard_normal(len(support))
    signal = coef @ columns
    y = signal + signal.std() / 3 * rng.standard_normal(n_rows)
    return np.ascontiguousarray(columns.T), y


def alpha_max(X, y, weights=None):
    shares = _shares(y, weights)
    return np.abs((shares * (y - shares @ y)) @ X).max()


def lasso_gap(X, y, coef, alpha, l1_ratio=1.0, weights=None):
    """The duality gap from the rescaled residual, over the objective at zero.

    An L2 term counts as further rows, which makes the elastic net a lasso.
    """
    shares, l1, l2 = _shares(y, weights), alpha * l1_ratio, alpha * (1 - l1_ratio)
    y = y - shares @ y
    residual = y - X @ coef
    residual -= shares @ residual
    scale = l1 / max(l1, np.abs((shares * residual) @ X - l2 * coef).max())
    squares = shares @ residual**2 + l2 * (coef @ coef)
    primal = squares / 2 + l1 * np.abs(coef).sum()
    dual = scale * (shares @ (residual * y)) - scale**2 * squares / 2
    return (primal - dual) / (shares @ y**2 / 2)


def _shares(y, weights):
    return np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()


@dataclass
class Race:
    """One job: our call and the peers' calls, each of which returns something for `accurate`."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    accurate: Callable[[Any], bool] = lambda result: True
    timed_elsewhere: Mapping[str, float] = field(default_factory=dict)
    """Seconds of peers that need an environment of their own."""


@dataclass
class Result:
    first_call: float
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_of_turn(call):
    """A short call is repeated until one starts clear of the other side's spinning threads."""
    clear, best = time.perf_counter() + SPINNING_SECONDS, np.inf
    while True:
        is_clear = time.perf_counter() > clear
        best = min(best, timed(call)[0])
        if is_clear or best > 10 * SPINNING_SECONDS:
            return best


def loosest(solve, accurate, first=1e-3):
    """`solve(*arguments, tol)` at the loosest tolerance that is accurate. Units differ by library.

    Its first call looks for that, and gives up on a peer that has become hopelessly slow.
    """
    found = []

    def call(*arguments):
        for tol in () if found else first * 10.0 ** -np.arange(10):
            seconds, result = timed(lambda tol=tol: solve(*arguments, tol))
            found[:] = [tol]
            if accurate(result) or (seconds > HOPELESS_SECONDS and tol < first):
                return result
        return solve(*arguments, found[0])

    return call


def run(race, seconds=3.0):
    """Warm everyone up, then take turns for about `seconds`, and keep each one's best time."""
    first_call, result = timed(race.ours)
    if not race.accurate(result):
        raise AssertionError("jaxreg's answer is not accurate enough")
    best, missed = {}, {}
    for name, call in race.peers.items():
        elapsed, result = timed(call)
        if race.accurate(result):
            best[name] = elapsed
        else:
            missed[f"{name} (less accurate)"] = call
    ours, deadline, turn = np.inf, time.perf_counter() + seconds, 0
    while turn < 2 or time.perf_counter() < deadline:
        ours = min(ours, best_of_turn(race.ours))
        for name in best:
            # After one warm call, a peer that is far behind the leader cannot win.
            if turn == 0 or best[name] < min(1.5 * min(best.values()), seconds):
                best[name] = min(best[name], best_of_turn(race.peers[name]))
        turn += 1
    best |= race.timed_elsewhere
    if not np.isfinite(list(best.values())).any():
        best = {name: timed(call)[0] for name, call in missed.items()}
    peer = min(best, key=best.get)
    return Result(first_call, ours, peer, best[peer])


def show_time(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


HEADER = (
    "| job | jaxreg | first call | fastest peer | its time | ratio | target |\n"
    "|---|--:|--:|---|--:|--:|--:|"
)


def row(job, result, target):
    times = [show_time(t) for t in (result.ours, result.first_call, result.theirs)]
    cells = [job, *times[:2], result.peer, times[2], f"{result.ratio:.1f}×", f"{target:g}×"]
    return f"| {' | '.join(cells)} |"
