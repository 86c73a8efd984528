"""Functions are compiled once, and the compile cache recovers from damaged files."""

import gc

import numba
import pytest

from iadgpu._core import jit


def compile_increment():
    def increment(value):
        return value + 1

    dispatcher = jit.jit_compile(increment)
    assert dispatcher(1) == 2
    return sum(dispatcher.stats.cache_hits.values())


@pytest.mark.parametrize("fraction", [0, 0.5])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_cache_file_is_compiled_again(tmp_path, monkeypatch, suffix, fraction):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    assert compile_increment() == 0
    (path,) = tmp_path.rglob(f"*.{suffix}")
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    assert [compile_increment(), compile_increment()] == [0, 1]


def test_a_full_disk_does_not_fail_compilation(tmp_path, monkeypatch):
    def fail_replace(source, destination):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    monkeypatch.setattr("os.replace", fail_replace)
    assert compile_increment() == 0


def test_a_data_file_of_another_signature_is_a_miss(tmp_path, monkeypatch):
    def double(value):
        return 2 * value

    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    dispatcher = jit.jit_compile(double)
    assert (dispatcher(1), dispatcher(0.25)) == (2, 0.5)
    integer_file, float_file = sorted(tmp_path.rglob("*.nbc"))
    float_file.write_bytes(integer_file.read_bytes())
    assert jit.jit_compile(double)(0.25) == 0.5


def negate(value):
    return -value


def test_a_helper_is_compiled_once_for_all_callers(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    for expected_hits in 0, 1:
        helper = jit.jit_inline(negate)
        assert numba.njit(lambda value: helper(value))(3) == -3  # noqa: B023
        assert sum(helper.stats.cache_hits.values()) == expected_hits


def test_constant_arguments_share_one_specialization(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    helper = jit.jit_inline(lambda pair, factor: (pair[0] + pair[1]) * factor)
    caller = numba.njit(lambda x: helper((x, 1), 2) + helper((3, 4), 5) + helper((x, x), x))
    assert caller(10) == 22 + 35 + 200
    assert len(helper.signatures) == 1


@pytest.mark.parametrize("is_enabled", [True, False])
def test_failed_compilation_restores_the_garbage_collector(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            jit.jit_compile(lambda value: value.missing)(1)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_lambdas_of_one_module_have_distinct_symbols(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda module: str(tmp_path))
    helpers = [
        jit.jit_inline(lambda value: value + 1),
        jit.jit_inline(lambda value: value + 2),
    ]
    names = set()
    for helper in helpers:
        helper.compile((numba.int64,))
        names.add(helper.overloads[numba.int64,].fndesc.qualname)
    assert len(names) == 2
