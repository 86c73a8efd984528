import matplotlib
import pytest
from matplotlib import pyplot

import iadgpu


@pytest.fixture(autouse=True)
def isolated_session(tmp_path, monkeypatch):
    """Run in an empty directory without a display, and restore the configuration afterwards."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    config = iadgpu.get_config()
    yield
    iadgpu.set_config(**config)
    pyplot.close("all")
