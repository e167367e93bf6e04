"""A trainer that the test plays, and a scripted server whose score is the number in the weights that it holds."""

import json
from pathlib import Path

import pytest
import tomli_w
from aiohttp import web

from evalstream.system.nested import merge
from rig.model import failure
from rig.workspace import wait_until

TASKSET = """
class Weigh(Taskset):
    size: int = 2
    turns: int = 1

    def tasks(self):
        return ({"i": i} for i in range(self.size))

    async def run(self, task, episode):
        chat = episode.chat()
        replies = [await chat.say(f"{task['i']}/{turn}") for turn in range(self.turns)]
        return Score(sum(map(int, replies)) / self.turns / 100, answer=",".join(replies))
"""

# It waits to be told what to exit with. `publish STEP [WEIGHTS]` is for scripts that go before that.
TRAINER = """
echo started >> starts
publish() {
  d="$EVALSTREAM_CHECKPOINTS/step_$1"; mkdir -p "$d"; echo "${2:-$1}" > "$d/weights"; touch "$d/STABLE"
}
. ./script.sh
until [ -s exit ]; do sleep 0.05; done
exit "$(cat exit)"
"""


class Reloadable:
    def __init__(self, model):
        self.model = model
        self.weights, self.path = "0", "base"
        self.adapters = {}
        self.folders = {}
        self.posts = []
        self.refused = set()
        self.overlapped = False
        self.before_reply = lambda request: None
        model.script = self.reply

    def speak(self, route, witness=True):
        posts = {
            "sglang": {"/update_weights_from_disk": lambda body: self.load(body["model_path"])},
            "vllm": {
                "/collective_rpc": lambda body: self.load(body["kwargs"]["weights_path"], {"results": [None]}),
                "/reset_prefix_cache": lambda body: web.Response(),
            },
            "prime-rl": {
                "/pause": lambda body: {"status": "paused"},
                "/update_weights": lambda body: self.load(body["weight_dir"], {"status": "ok"}),
                "/resume": lambda body: {"status": "resumed"},
            },
            "lora": {"/v1/load_lora_adapter": self.add_adapter, "/v1/unload_lora_adapter": self.drop_adapter},
            "model-path": {},
        }[route]
        self.named = route in ("lora", "model-path")
        self.model.routes = {path: lambda raw, act=act: self.post(raw, act) for path, act in posts.items()}
        if witness and route == "sglang":
            self.model.routes["/get_model_info"] = lambda raw: {"model_path": self.path}

    async def post(self, raw, act):
        self.posts.append(raw.path)
        self.overlapped |= self.model.in_flight > 0
        return act(await raw.json() if raw.can_read_body else None)

    def load(self, path, answer=None):
        weights = Path(path, "weights").read_text().strip()
        if weights in self.refused:
            return {"success": False, "message": "out of memory"} if answer is None else failure(500, "out of memory")
        self.weights, self.path = weights, path
        return answer or {"success": True, "message": ""}

    def add_adapter(self, body):
        self.adapters[body["lora_name"]] = Path(body["lora_path"], "weights").read_text().strip()
        return web.Response(text="Success")

    def drop_adapter(self, body):
        del self.adapters[body["lora_name"]]
        return web.Response(text="Success")

    def restart(self):
        self.weights, self.path, self.adapters = "0", "base", {}

    async def reply(self, request):
        if (instead := self.before_reply(request)) is not None:
            return instead
        name = request.body["model"]
        if name == "scripted" or not self.named:
            return self.weights
        if Path(name).is_dir():  # read once, as `transformers serve` does
            return self.folders.setdefault(name, Path(name, "weights").read_text().strip())
        return self.adapters.get(name) or failure(404, f"no model {name}")


class Training:
    def __init__(self, ws, server):
        self.ws = ws
        self.server = server
        self.checkpoints = ws.folder() / "checkpoints"
        ws.taskset(TASKSET)
        ws.write("trainer.sh", TRAINER)

    def configure(self, script="", route="sglang", witness=True, sources=({},), **tables):
        self.server.speak(route, witness)
        self.ws.write("script.sh", script)
        config = {
            "run": {"name": "run"},
            "trainer": {"command": ["sh", "trainer.sh"]},
            "inference": {"reload": route},
            "eval": {
                "interval": 10,
                "client": {"base_url": self.ws.model.url},
                "source": [merge({"name": "a", "env": {"taskset": {"id": "own.py"}}}, one) for one in sources],
            },
        }
        return self.ws.write("sft.toml", tomli_w.dumps(merge(config, tables)))

    def start(self, *flags, **options):
        return self.ws.spawn("sft", "@", "sft.toml", *flags, **options)

    def run(self, *flags, status=0, **options):
        return self.start(*flags, **options).wait(status)

    def publish(self, step, weights=None, stable=True):
        folder = self.checkpoints / f"step_{step}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weights").write_text(str(weights or step))
        if stable:
            (folder / "STABLE").touch()

    def end(self, status=0):
        self.ws.write("exit", str(status))

    def statuses(self):
        return {epoch["step"]: epoch["status"] for epoch in self.ws.records("epoch")}

    def wait_for(self, step, status="complete"):
        wait_until(lambda: self.statuses().get(step) == status)

    def step_summary(self, step):
        return json.loads((self.ws.folder() / "steps" / str(step) / "summary.json").read_text())

    def curve(self, source="a"):
        """The weights that each step's score came from, as the run's summary has it."""
        points = {epoch["step"]: epoch["sources"].get(source) for epoch in self.ws.summary()["epochs"]}
        return {step: round(point["mean"] * 100, 6) for step, point in points.items() if point and point["scored"]}

    def kept(self):
        return sorted(int(path.name.removeprefix("step_")) for path in self.checkpoints.glob("step_*"))

    def starts(self):
        return (self.ws.path / "starts").read_text().count("started")


@pytest.fixture
def server(model):
    return Reloadable(model)


@pytest.fixture
def training(ws, server):
    return Training(ws, server)
