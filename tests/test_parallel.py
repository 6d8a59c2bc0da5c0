import threading

import pytest

from fastinfer import _parallel


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 7, 8, 13, 101])
def test_brief_blocks_keep_their_order_and_start_threads_only_for_two_tasks(count, workers):
    done = [*_parallel.in_tasks(lambda k: (k, threading.get_ident()), range(count), 4, workers)]
    assert [k for k, _ in done] == [*range(count)]
    inline = all(thread == threading.get_ident() for _, thread in done)
    assert inline == (workers == 1 or count < 8)
