import multiprocessing
import threading

import pytest
import torch

from augenc import threads


@pytest.fixture(params=["OpenMP", "none"], autouse=True)
def two_threads(request, monkeypatch):
    if request.param == "none":
        monkeypatch.setattr(threads, "_TORCH", None)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_prefetch_makes_the_next_item_while_this_one_is_used():
    second_is_made = threading.Event()

    def items():
        yield 0
        second_is_made.set()
        yield 1

    ahead = threads.prefetch(items())
    assert next(ahead) == 0 and second_is_made.wait(20) and list(ahead) == [1]


def test_all_work_is_done_once_and_side_by_side():
    done, both = [], threading.Barrier(2, timeout=20)
    threads.on_torch_threads(lambda number: (both.wait(), done.append(number)), range(10))
    assert sorted(done) == list(range(10))


@pytest.mark.parametrize("kind", [MemoryError, KeyboardInterrupt])
def test_an_error_in_a_thread_reaches_the_caller(kind):
    def fail(number):
        if number == 3:
            raise kind

    with pytest.raises(kind):
        threads.on_torch_threads(fail, range(10))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    threads.on_torch_threads(abs, range(10))
    child = multiprocessing.get_context("fork").Process(
        target=threads.on_torch_threads, args=(abs, range(10)), daemon=True
    )
    child.start()
    child.join(20)
    assert child.exitcode == 0
