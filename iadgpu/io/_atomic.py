"""Atomic output files, which never overwrite the input."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from iadgpu.io._cloud import FileError

_TERMINATION_SIGNALS = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)]


def check_destination(path: Path, *, source: Path | None = None) -> None:
    """Raise `FileError` unless `path` can be written and is not `source` under any name."""
    with _reserve_temporary_path(path) as (temporary_path, target):
        if not target.parent.is_dir():
            raise FileError(path, f"the directory {target.parent} does not exist")
        if target.exists():
            if source is not None and source.exists() and target.samefile(source):
                raise FileError(path, "this is the input file, which is never overwritten")
            if not target.is_file():
                raise FileError(path, "this is a directory or a device, not a file")
            if not os.access(target, os.W_OK):
                raise FileError(path, "the file is read-only")
        temporary_path.touch()


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose contents become `path` if the block ends without an exception."""
    with _reserve_temporary_path(path) as (temporary_path, target):
        # `tempfile` would create a private file regardless of the umask.
        with temporary_path.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)


@contextmanager
def _reserve_temporary_path(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield `(temporary_path, target)`, and delete `temporary_path` afterwards.

    `target` is `path` with links resolved, and `temporary_path` an unused name in its directory.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.parent / f".iadgpu-{secrets.token_hex(8)}.part"
    with _unwind_on_termination():
        try:
            yield temporary_path, target
        except OSError as error:
            raise FileError(path, f"cannot be written: {error.strerror or error}") from error
        finally:
            if os.path.exists(temporary_path):
                temporary_path.unlink()


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Defer the default action of SIGTERM and SIGHUP until the block has run its cleanup.

    A signal that the program handles or ignores, as under nohup, keeps its disposition.
    """
    received: list[int] = []

    def raise_exit(signal_number: int, frame: object) -> None:
        received.append(signal_number)
        if len(received) == 1:  # A second exception would interrupt the cleanup.
            raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    deferred = [s for s in _TERMINATION_SIGNALS if signal.getsignal(s) == signal.SIG_DFL]
    for signal_number in deferred if is_main_thread else ():
        signal.signal(signal_number, raise_exit)
    try:
        yield
    finally:
        for signal_number in deferred if is_main_thread else ():
            signal.signal(signal_number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
