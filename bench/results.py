"""The result files: one for each kind of hardware, with a row for each case."""

import json
import platform
import re
from pathlib import Path

from joblib import cpu_count as cores

from bench.case import OURS, Case

DIRECTORY = Path(__file__).parent / "results"


def read_report(path: Path) -> dict:
    return json.loads(path.read_text(encoding="utf-8"))


def _describe_hardware(device: str) -> str:
    if device == "cuda":
        from cupy import cuda

        return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.processor() or platform.machine()}, {cores()} cores"


class Report:
    """This machine's results. A new `output` file starts from those kept in `DIRECTORY`."""

    def __init__(self, device: str, output: Path | None) -> None:
        hardware = _describe_hardware(device)
        default_path = (
            DIRECTORY / f"{device}-{'-'.join(re.findall('[a-z0-9]+', hardware.lower()))}.json"
        )
        self._path = output or default_path
        self._head = {"device": device, "hardware": hardware}
        previous = next(
            (read_report(path) for path in (self._path, default_path) if path.exists()), None
        )
        if previous and {key: previous.get(key) for key in self._head} != self._head:
            raise SystemExit(f"{self._path} holds results of other hardware than {hardware}.")
        self.rows: dict[str, dict] = previous["cases"] if previous else {}

    def add(self, case: Case, records: dict[str, dict], date: str) -> None:
        """Replace the case's row and write the file. Peers not rerun are kept, marked `earlier`."""
        old = self.rows.get(case.name, {})
        peers = old["peers"] if old.get("title") == case.title else {}
        peers = {name: record | {"earlier": True} for name, record in peers.items()} | records
        self.rows[case.name] = {
            "title": case.title,
            "date": date,
            "python": platform.python_version(),
            "ours": peers.pop(OURS),
            "peers": peers,
        }
        self.write()

    def write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self._path.with_suffix(".tmp")
        text = json.dumps(self._head | {"cases": self.rows}, indent=1, ensure_ascii=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")
        temporary_path.replace(self._path)
