import sys
from pathlib import Path

import pytest


@pytest.fixture
def offline(ws):
    """Keeps Inspect and the `datasets` package off the network, and their caches in the workspace."""
    ws.env |= {name: str(ws.path / "cache") for name in ("HF_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
    ws.env |= {"HF_HUB_OFFLINE": "1", "PATH": f"{Path(sys.executable).parent}:{ws.env['PATH']}"}
