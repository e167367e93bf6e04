"""Files and flags into a config."""

import codecs
from pathlib import Path

import pytest

from evalstream.config.client import ClientConfig
from evalstream.errors import ConfigError
from evalstream.loading.options import build_taskset
from evalstream.loading.tasksets import load_taskset
from launcher.config.loader import load_eval
from launcher.config.syntax import EVAL
from orchestrator.models import providers
from rig.workspace import ROOT

TWO = """
model = "m"
num_examples = 9
[sampling]
temperature = 0.5
stop = ["a", "b"]
[[source]]
name = "one"
num_examples = 3
env.taskset.id = "gsm8k"
[[source]]
env.taskset.id = "tasks/own.py:Quiz"
env.taskset.path = "data.jsonl"
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def launch(*argv, **files):
    for name, text in files.items():
        Path(f"conf/{name}.toml").parent.mkdir(exist_ok=True)
        Path(f"conf/{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_eval(EVAL.parse(argv), ["eval", *argv])


def load(*argv, **files):
    return launch(*argv, **files).config


def test_later_files_and_then_flags_win_while_tables_merge_and_lists_are_replaced():
    config = load("-m", "flag", "@", "conf/a.toml", "@conf/b.toml", a=TWO, b='model = "b"\nsampling.stop = ["c"]')
    assert (config.model, config.sampling.temperature, config.sampling.stop) == ("flag", 0.5, ["c"])
    assert [(source.name, config.of(source, "num_examples")) for source in config.source] == [("one", 3), ("Quiz", 9)]


def test_every_spelling_of_a_flag_works():
    config = load(
        *("gsm8k", "-n5", "-r=2", "-c", "8", "-s", "-f", "10", "--client.base-url=http://h:1/v1/"),
        *("--shuffle", "--no-dashboard", "--seed", "-3"),
        *("--client.headers.X-Team-Id", "007", "--sampling.extra_body.chat_template_kwargs.enable_thinking", "false"),
        *("--sampling.stop", '["x"]', "-m", "1.5", "--env.judge.retries.include", "ProviderError"),
    )
    assert (config.num_examples, config.group_size, config.concurrency.bounds(), config.seed) == (5, 2, (8, 8), -3)
    assert (config.client.base_url, config.client.headers) == ("http://h:1/v1", {"X-Team-Id": "007"})
    assert (config.shuffle, config.dashboard, config.model, config.sampling.stop) == (True, False, "1.5", ["x"])
    assert config.sampling.extra_body == {"chat_template_kwargs": {"enable_thinking": False}}
    assert config.source[0].env.seats["judge"].retries.include == ["ProviderError"]


def test_a_switch_does_not_swallow_the_taskset():
    assert load("--dry-run", "gsm8k").source[0].name == "gsm8k"
    assert load("--resume", "gsm8k").resume is True


def test_n_and_r_override_every_source():
    config = load("@", "conf/a.toml", "-n", "-1", a=TWO)
    assert [config.of(source, "num_examples") for source in config.source] == [-1, -1]


def test_naming_one_of_a_files_sources_keeps_its_settings():
    [source] = load("one", "@", "conf/a.toml", "--env.agent.max_turns", "2", a=TWO).source
    assert (source.num_examples, source.env.seats["agent"].max_turns) == (3, 2)


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    found = launch("@", "conf/a.toml", a='output_dir = "out"\n' + TWO)
    assert found.config.output_dir == tmp_path / "conf/out"
    assert found.spec(1).id == f"{tmp_path}/conf/tasks/own.py:Quiz"
    assert found.spec(1).bases == {"path": str(tmp_path / "conf")}


def test_a_tasksets_options_take_their_type_from_the_taskset():
    Path("typed.py").write_text(
        "from pathlib import Path\nfrom evalstream import Taskset\n"
        "class Typed(Taskset):\n"
        "    code: str = ''\n    size: int = 0\n    polite: bool = False\n    names: list[str] = []\n    file: Path\n"
        "    def tasks(self): ...\n    async def run(self, task, episode): ...\n"
    )
    flags = (
        "--env.taskset.code 007 --env.taskset.size 7 --env.taskset.polite --env.taskset.names 1 --env.taskset.file x"
    )
    made = build_taskset(launch("typed.py", *flags.split()).spec(0))
    assert vars(made) == {"code": "007", "size": 7, "polite": True, "names": ["1"], "file": Path("x").absolute()}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("cp1252"),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(save):
    text = 'run.name = "café"\n' + TWO
    assert load("@", "conf/a.toml", a=save(text)) == load("@", "conf/b.toml", b=text)


ONE = '[[source]]\nenv.taskset.id = "gsm8k"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("num_exampels = 3\n" + ONE, "conf/a.toml: num_exampels: unknown key; did you mean 'num_examples'"),
        ("temperature = 1\n" + ONE, "did you mean 'sampling.temperature'"),
        (
            ONE + "env.agent.max_turn = 3",
            "conf/a.toml: source[0].env.agent.max_turn: unknown key; did you mean 'max_turns'",
        ),
        ('[[source]]\nenv.tasket.id = "x"', "source[0].env.tasket: unknown key; did you mean 'taskset'"),
        (ONE + "env.max_turns = 3", "source[0].env.max_turns"),
        ('[source]\nenv.taskset.id = "x"', "write [[source]]"),
        ('[[source]]\nname = "x"', "conf/a.toml: source[0].env: this key is required"),
        ('group_size = "many"\n' + ONE, "conf/a.toml: group_size: should be a valid integer, not 'many'"),
        ("num_examples = 0\n" + ONE, "-1 for all"),
        ("sampling.temperature = nan\n" + ONE, "finite"),
        ('client.base_url = "localhost:8000"\n' + ONE, "conf/a.toml: client.base_url: should be an http or https URL"),
        ("model = \n", "conf/a.toml is not valid TOML: Invalid value (at line 1"),
        ("model =\u00a01", "(at line 1, column 8), where there is a no-break space"),
        (ONE + ONE, "two sources are named 'gsm8k'"),
        (ONE + "interval = 5", "source[0].interval: `interval` belongs to the online evals"),
        (ONE + "ratio = 0.5", "`ratio` belongs to training sources"),
        ('[[eval.source]]\nname = "x"', "[[eval.source]] is [[source]]"),
        ("[ckpt]\n" + ONE, "--resume"),
        ("[online]\n" + ONE, "sft"),
        ("env_server_base_port = 5000\n" + ONE, "serve.address"),
        ("concurrency = {min_inflight = 9, max_inflight = 2}\n" + ONE, "is above max_inflight"),
        ("sampling.extra_body.n = 4\n" + ONE, "group_size"),
        pytest.param("#" * (5 << 20), "over the limit of 4 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_the_file_the_key_and_the_way_out(text, expected):
    with pytest.raises(ConfigError) as caught:
        load("@", "conf/a.toml", a=text)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("gsm8k --client.base_ulr x", "--client.base_ulr: unknown key; did you mean 'base_url'"),
        ("gsm8k -n", "-n needs a value"),
        ("gsm8k -n x", "-n: num_examples: should be a valid integer"),
        ("gsm8k -z", "there is no flag -z"),
        ("gsm8k gsm8k.toml", "goes after @"),
        ("conf/a.toml", "goes after @"),
        ("@ nowhere.toml", "cannot read the config nowhere.toml"),
        ("@ conf/a.toml --env.taskset.split x", "needs a single source"),
        ("@ conf/a.toml --source.2.name x", "there is no source[2]"),
        ("gsm8k --clean --resume", "choose one"),
        ("--resume nowhere", "is not a run folder"),
        ("gsm8k --seed 99999999999999999999999", "--seed: should be less than"),
        ("gsm8k --no-sampling", "--no-sampling: this table cannot be switched off"),
        ("gsm8k --client.headers.X-Key REDACTED", "give it again"),
        ("-n 3", "nothing to evaluate"),
    ],
)
def test_a_bad_command_line_is_refused_with_the_way_out(flags, expected):
    with pytest.raises(ConfigError) as caught:
        load(*flags.split(), a=TWO)
    assert expected in str(caught.value)


def test_a_key_pasted_in_place_of_its_variable_is_not_echoed():
    with pytest.raises(ConfigError, match="not the key itself") as caught:
        load("gsm8k", "--client.api_key_var", "sk-very-secret")
    assert "sk-very-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "environ", "expected"),
    [
        (None, {"OPENAI_API_KEY": "o"}, (providers.DEMO_MODEL, None, None)),
        (None, {"PRIME_API_KEY": "p"}, (providers.PRIME_MODEL, providers.PRIME_URL, "Bearer p")),
        ("m", {"PRIME_API_KEY": "p", "OPENAI_API_KEY": "o"}, ("m", providers.PRIME_URL, "Bearer p")),
        ("m", {"OPENAI_API_KEY": "o"}, ("m", providers.OPENAI_URL, "Bearer o")),
        ("m", {"OPENAI_BASE_URL": "http://h/v1", "PRIME_API_KEY": "p"}, ("m", "http://h/v1", None)),
        ("m", {"OPENAI_BASE_URL": "http://h/v1", "OPENAI_API_KEY": "o"}, ("m", "http://h/v1", "Bearer o")),
        ("local/x", {"PRIME_API_KEY": "p"}, ("local/x", None, None)),
    ],
)
def test_the_model_and_its_endpoint_follow_from_the_environment(model, environ, expected):
    name, client = providers.choose_endpoint(model, ClientConfig(), environ)
    key = client.base_url and providers.request_headers(client, client.base_url, environ).get("Authorization")
    assert (name, client.base_url, key) == expected


def test_a_model_with_nowhere_to_go_lists_the_choices():
    with pytest.raises(ConfigError, match=r"OPENAI_BASE_URL.*PRIME_API_KEY.*OPENAI_API_KEY"):
        providers.choose_endpoint("m", ClientConfig(), {})


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/eval/*.toml")), ids=lambda path: path.name)
def test_every_shipped_config_loads_and_names_real_options(path):
    found = launch("@", str(path))
    for index, source in enumerate(found.config.source):
        assert isinstance(build_taskset(found.spec(index)), load_taskset(source.env.taskset.id))
