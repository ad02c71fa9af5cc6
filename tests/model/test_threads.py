from concurrent.futures import ThreadPoolExecutor

import samples
from threadpoolctl import threadpool_info, threadpool_limits

from bayesglm import threads


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_limit_on_blas_ends_with_its_last_holder():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), threads.single_threaded_blas(), threads.single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert 1 in during or not before  # some BLAS libraries cannot be limited
        assert blas_threads() == before


def test_fits_on_two_threads_leave_blas_as_it_was():
    data = samples.simulate("poisson", n=40_000)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        fits = list(pool.map(lambda _: samples.model("poisson", data=data).fit().coef.tolist(), range(4)))
        assert blas_threads() == before
    assert fits == [fits[0]] * 4
