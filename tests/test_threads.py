"""Work that is shared between threads."""

import operator
import threading
import time

import pytest
from threadpoolctl import threadpool_limits

from jaxreg.data.threads import map_reduce


@pytest.fixture(autouse=True)
def four_threads():
    with threadpool_limits(4):
        yield


@pytest.mark.parametrize("count", [1, 2, 7, 200])
def test_results_are_folded_in_order_whichever_comes_first(count):
    def work(item):
        time.sleep(0.003 * (item % 5 == 0))
        return [item]

    assert map_reduce(work, operator.add, range(count), "", 4) == list(range(count))


def test_work_may_share_out_work_of_its_own():
    def work(item):
        return map_reduce(lambda inner: item * inner, operator.add, range(10), "", 4)

    assert map_reduce(work, operator.add, range(10), "", 4) == 45 * 45


@pytest.mark.parametrize("in_caller", [False, True])
def test_an_error_in_any_thread_is_raised_and_stops_the_rest(in_caller):
    caller, begun = threading.current_thread(), []

    def work(item):
        begun.append(item)
        if (threading.current_thread() is caller) == in_caller:
            raise KeyError(item)
        time.sleep(0.01)
        return item

    with pytest.raises(KeyError):
        map_reduce(work, operator.add, range(1000), "", 4)
    assert len(begun) < 1000
