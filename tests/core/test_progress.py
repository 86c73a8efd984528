"""Progress bars and the compilation notice."""

import time
from types import SimpleNamespace

import pytest

import iadgpu
from iadgpu._core import progress
from iadgpu._kernels.cpu.helpers.heap import sort_heaps


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_gets_a_bar_and_one_notice(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    listener = progress.CompilationListener()
    compilation = SimpleNamespace(data={"dispatcher": sort_heaps})
    with iadgpu.config_context(progress=True), progress.track_progress("title", 5, "row"):
        for _ in range(2):
            listener.on_start(compilation)
            listener.on_end(compilation)
    output = capsys.readouterr().err
    assert output.count("Compiling kernels") == is_terminal
    assert "title" in output if is_terminal else output == ""


def test_compile_time_is_not_counted_as_progress(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    listener = progress.CompilationListener()
    compilation = SimpleNamespace(data={"dispatcher": sort_heaps})
    with iadgpu.config_context(progress=True), progress.track_progress("title", 5, "row"):
        (bar,) = progress._active_bars
        start_time = bar.start_t
        listener.on_start(compilation)
        listener.on_start(compilation)  # A helper that the kernel calls.
        monkeypatch.setattr(progress, "time", SimpleNamespace(time=lambda: time.time() + 1000))
        listener.on_end(compilation)
        listener.on_end(compilation)
        assert bar.start_t - start_time == pytest.approx(1000, abs=100)
