"""Ordering, read-ahead limits, error propagation and shutdown of the thread helpers."""

import threading
import time

import pytest

from cacheledger.common.concurrency import map_in_threads, prefetch_items

TIMEOUT_SECONDS = 10


def iter_recorded(count, produced_items):
    """Yield the integers below `count`, and append each to `produced_items`."""
    for item in range(count):
        produced_items.append(item)
        yield item


def test_map_in_threads_keeps_order_when_later_item_finishes_first():
    second_finished = threading.Event()

    def multiply_by_ten(item):
        if item == 1:
            assert second_finished.wait(TIMEOUT_SECONDS)
        second_finished.set()
        return item * 10

    assert list(map_in_threads(multiply_by_ten, [1, 2, 3], thread_count=2)) == [10, 20, 30]


@pytest.mark.parametrize(("thread_count", "queue_size"), [(1, 0), (1, 1), (2, 0), (2, 3)])
def test_map_in_threads_limits_read_ahead(thread_count, queue_size):
    produced_items = []

    results = map_in_threads(lambda item: item, iter_recorded(20, produced_items), thread_count, queue_size)

    assert max(produced_items[-1] - item for item in results) == thread_count + queue_size


def test_map_in_threads_waits_for_running_call_on_close():
    second_started = threading.Event()
    finished_items = []

    def process_item(item):
        if item == 1:
            second_started.set()
            time.sleep(0.05)
        finished_items.append(item)

    results = map_in_threads(process_item, range(10))
    next(results)
    assert second_started.wait(TIMEOUT_SECONDS)
    results.close()

    assert finished_items == [0, 1]


def test_map_in_threads_raises_error_at_index_of_failed_item():
    results = map_in_threads(lambda divisor: 6 // divisor, [2, 0, 3], thread_count=2)

    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("items", [[], [0, "", False, 1]], ids=["empty", "falsy-items"])
def test_prefetch_items_yields_every_item(items):
    assert list(prefetch_items(iter(items))) == items


def test_prefetch_items_produces_one_item_in_advance():
    produced_items = []
    second_produced = threading.Event()

    def iter_items():
        for item in iter_recorded(10, produced_items):
            if item == 1:
                second_produced.set()
            yield item

    items = prefetch_items(iter_items())
    assert next(items) == 0
    assert second_produced.wait(TIMEOUT_SECONDS)
    items.close()

    assert produced_items == [0, 1]


def test_prefetch_items_raises_error_of_iterator():
    items = prefetch_items(6 // divisor for divisor in [2, 0, 3])

    assert next(items) == 3
    with pytest.raises(ZeroDivisionError):
        next(items)
