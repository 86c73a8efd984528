"""Overrides of the tuning tables, so that small input reaches the code paths of large input."""

from iadgpu._kernels.tuning import CPU, CUDA


def set_tuning(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(CUDA, name, value)
        if hasattr(CPU, name):
            monkeypatch.setattr(CPU, name, value)
