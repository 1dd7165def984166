"""Two real processes, which talk on loopback."""

import json
import socket

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

import jaxreg
from tests.devices.cases import assert_same, outcome
from tests.devices.one_host import MODELS, WEIGHTS, X, y
from tests.devices.processes import finish, start


@pytest.fixture(scope="module")
def reports():
    """For each scenario, what each process reported."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    outputs = finish(*(start("-m", "tests.devices.one_host", address, i) for i in (0, 1)))
    found = {}
    for line in "".join(outputs).splitlines():
        if line.startswith("REPORT"):
            name, report = json.loads(line.removeprefix("REPORT"))
            found.setdefault(name, []).append(report)
    assert "seconds" in found, "\n".join(outputs)
    return found


@pytest.mark.parametrize("name", MODELS)
def test_unequal_shares_give_both_the_single_fit(reports, name):
    first, second = reports[name]
    model = clone(MODELS[name])
    if name == "folds":
        model.set_params(cv=PredefinedSplit(np.arange(len(y)) % 5))
    assert first == second
    assert_same(first, outcome(model.fit(X, y, WEIGHTS)))


def test_a_process_may_have_no_rows(reports):
    for found in reports["no rows"]:
        assert_same(found, outcome(jaxreg.Ridge().fit(X, y)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("options", "alpha differs between processes 0 and 1"),
        ("names", "column names differs between processes 0 and 1"),
        ("sgd", "Use solver='auto'"),
        ("global array", "spread over several processes"),
    ],
)
def test_both_refuse_what_cannot_be_one_fit(reports, name, message):
    assert [message in found for found in reports[name]] == [True, True]


def test_a_bad_row_stops_a_process_that_is_still_reading(reports):
    cause = "ChunkError: chunk 1: X contains NaN at X[0, 0]. Fitted: False"
    assert reports["bad row"] == [f"HostError: process 1 failed with {cause}", cause]


def test_a_death_ends_the_other_with_an_error(reports):
    (survivor,), (seconds,) = reports["death"], reports["seconds"]
    assert survivor.startswith("HostError: another process has stopped")
    assert survivor.endswith("Fitted: False")
    assert seconds < 20


def test_one_process_needs_no_cluster():
    model = jaxreg.fit_across_hosts(jaxreg.Ridge(), [(X[:100], y[:100])])
    model.partial_fit(X[100:], y[100:])
    assert_same(outcome(model), outcome(jaxreg.Ridge().fit(X, y)))
