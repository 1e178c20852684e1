import threading

import pytest

from pixeldoubt.common.prefetching import prefetched


def test_the_next_result_is_made_while_this_one_is_in_use_and_no_later_one():
    made = [threading.Event() for _ in range(4)]
    results = prefetched(lambda index: made[index].set() or index, range(4))
    assert next(results) == 0
    assert made[1].wait(60)
    assert not made[2].is_set()
    assert list(results) == [1, 2, 3]


def test_an_error_comes_in_its_turn():
    results = prefetched(lambda x: 1 / x, [1, 0, 2])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(prefetched(abs, [])) == []
