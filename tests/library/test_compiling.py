import logging

from fewshift import compiling


def test_without_a_place_for_the_cache_it_says_why_once(monkeypatch, caplog):
    """Numba finds no place for a function without a file, as for one in a read-only install."""
    logger = logging.getLogger("fewshift")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    compiling._say_uncached.cache_clear()
    kernels = [compiling.kernel()(eval("lambda x: x + 1")) for _ in range(2)]
    assert kernels[0](1) == 2 and caplog.text.count("NUMBA_CACHE_DIR") == 1
