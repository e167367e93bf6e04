"""Makes the run folders in tests/compatibility/half_done/, by killing real runs, and restores them for a test.

They were made by commit 05c3f92, and stay as they are. To add a case, run this file with that commit's Python:

    PYTHONPATH=tests OLD_VENV/bin/python -m rig.half_done CASE
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from rig.model import ScriptedModel, never, tool_call
from rig.sft_fixtures import Reloadable
from rig.workspace import Running, Workspace, wait_until

CASES = Path(__file__).parents[1] / "compatibility" / "half_done"
FOLDER, URL = "{{folder}}", "{{url}}"
CHECKPOINT_TIME = 978307200
"""What trainer.sh sets. A checkpoint's weights id depends on its files' times, which git does not keep."""

# The first output differs on a replay. The last is right only if the replay has rebuilt the file.
AGENT_CALLS = [
    ("bash", '{"command": "echo kept > note; echo draft >> note; echo $$"}'),
    ("bash", '{"command": "echo kept > note.new; sed -n s/draft/edited/p note >> note.new"}'),
    ("bash", '{"command": "cat note.new"}'),
]


def is_judge(request):
    return "It says white." in str(request.messages)


def answer(request):
    if is_judge(request):
        return "PASS"
    if request.first != "Keep a note.":
        return "white" if "colour" in request.first else "yes"
    if request.turn < len(AGENT_CALLS):
        return tool_call(*AGENT_CALLS[request.turn], id=f"call_{request.turn}")
    return request.last


def restore(case, ws):
    """Copy a case into the workspace, as if it had run there."""
    shutil.copytree(CASES / case, ws.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    _replace(ws.path / "outputs", {FOLDER: str(ws.path), URL: ws.model.url})
    for path in ws.folder().glob("checkpoints/*/*"):
        os.utime(path, (CHECKPOINT_TIME, CHECKPOINT_TIME))


def start_notebook(ws):
    return Running([sys.executable, "notebook.py", ws.model.url], ws.path, ws.env)


def _replace(folder, texts):
    for path in folder.rglob("*"):
        if path.is_file():
            data = path.read_bytes()
            for old, new in texts.items():
                data = data.replace(old.encode(), new.encode())
            if data != path.read_bytes():
                path.write_bytes(data)


def _start_eval(ws):
    def script(request):
        hangs = request.last == "Is this the last city?" or (is_judge(request) and "last row" in str(request.messages))
        return never() if hangs or request.turn == 2 else answer(request)

    ws.model.script = script
    return ws.start("@", "eval.toml"), {"episode": 2, "pending": 3}


def _start_notebook(ws):
    ws.model.script = lambda request: never() if "last" in request.last else answer(request)
    return start_notebook(ws), {"episode": 1, "pending": 1}


def _start_sft(ws):
    server = Reloadable(ws.model)
    server.speak("sglang")
    server.before_reply = lambda request: never() if (server.weights, request.last) == ("10", "b2") else None
    return ws.spawn("sft", "@", "sft.toml", "--eval.client.base_url", ws.model.url), {"episode": 3, "pending": 1}


def _make(case, ws):
    shutil.copytree(CASES / case, ws.path, dirs_exist_ok=True)
    running, counts = {"eval": _start_eval, "notebook": _start_notebook, "sft": _start_sft}[case](ws)

    def stuck():
        answered = {turn["id"] for turn in ws.records("turn")}
        waiting = [call for call in ws.records("pending") if call["id"] not in answered]
        assert running.process.poll() is None, running.err
        return {"episode": len(ws.records("episode")), "pending": len(waiting)} == counts

    wait_until(stuck)
    running.close()
    ws.close()
    local = shutil.ignore_patterns("logs", "run.lock", "*.address", "__pycache__")
    shutil.copytree(ws.path / "outputs", CASES / case / "outputs", ignore=local)
    _replace(CASES / case / "outputs", {str(ws.path): FOLDER, ws.model.url: URL})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _make(sys.argv[1], Workspace(Path(scratch).resolve(), ScriptedModel()))
