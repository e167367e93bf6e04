import pytest


@pytest.fixture
def without(ws):
    """The environment for a command in which these modules seem not to be installed."""

    def environment(*modules):
        ws.write("site/sitecustomize.py", f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))\n")
        return {"PYTHONPATH": f"{ws.path / 'site'}:{ws.env.get('PYTHONPATH', '')}".rstrip(":")}

    return environment
