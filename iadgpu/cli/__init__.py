"""The `iadgpu` command."""

import importlib.util
import signal
import sys

_EXTRA = ("typer", "laspy", "matplotlib", "pandas", "pyarrow", "chardet", "jinja2")


def main() -> None:
    """Run the command on `sys.argv`."""
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        sys.exit(f"iadgpu: the command needs {', '.join(missing)}: pip install 'iadgpu[cli]'")
    from iadgpu.cli._app import app

    for stream in sys.stdout, sys.stderr:  # A file's names may be outside the terminal's encoding.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Unwinding also removes other libraries' temporary files. Under nohup, SIGHUP stays ignored.
    for name in "SIGTERM", "SIGHUP":
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, frame: sys.exit(128 + number))
    app(prog_name="iadgpu")
