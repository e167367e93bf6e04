"""From --sweep and [[variant]] to one config for each run."""

import shlex
from pathlib import Path

import pytest

from evalstream.errors import ConfigError
from launcher.config.loader import Loader, load_eval
from launcher.config.saved.sweep import save_variants
from launcher.config.sweep import load_sweep
from launcher.config.syntax import EVAL

BASE = """
run.name = "s"
client = {base_url = "http://127.0.0.1:1/v1", api_key_var = "BASE_KEY", headers = {X-Team = "t"}, timeout = 5}
[[source]]
name = "a"
env.taskset = {id = "dataset", path = "rows.jsonl"}
sampling.temperature = 0.6
[[source]]
name = "b"
env.taskset.id = "dataset"
env.agent.sampling.temperature = 0.7
"""
BLOCKS = """
[[variant]]
name = "plain"
[[variant]]
name = "far away"
model = "m"
client = {base_url = "http://127.0.0.1:2/v1", headers = {Authorization = "Bearer own-secret-key"}}
source.b.group_size = 3
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("conf").mkdir()
    Path("conf/base.toml").write_text(BASE)
    Path("conf/blocks.toml").write_text(BLOCKS)


def sweep(line):
    return load_sweep(Loader(EVAL, EVAL.parse(shlex.split(line))), [])


def configs(line):
    return {name: launch.config for name, launch in sweep(f"@ conf/base.toml {line}").launches.items()}


def test_every_combination_is_a_run_and_a_swept_key_applies_to_every_source():
    found = configs("--sweep model=org/small,org/big --sweep sampling.temperature=0,1")
    assert list(found) == [f"{model}--temperature-{value}" for model in ("small", "big") for value in (0, 1)]
    config = found["big--temperature-1"]
    assert (config.model, config.sampling.temperature) == ("org/big", 1)
    assert config.output_dir / config.run.name == Path("outputs/s/big--temperature-1").absolute()
    assert config.source[0].sampling.temperature is config.source[1].env.seats["agent"].sampling.temperature is None


def test_a_value_may_hold_commas_within_brackets_or_quotes():
    found = configs("""--sweep 'env.taskset.prompt_template="Well, {question}",{question}?'""")
    templates = [[source.env.taskset.prompt_template for source in config.source] for config in found.values()]
    assert templates == [["Well, {question}"] * 2, ["{question}?"] * 2]
    found = configs("""--sweep 'sampling.stop=["a","]"],None'""")
    assert [config.sampling.stop for config in found.values()] == [["a", "]"], None]


def test_names_tell_values_apart_and_hold_no_secret():
    assert list(configs("--sweep model=one/final,two/final")) == ["one-final", "two-final"]
    assert len({name.lower() for name in configs("--sweep model=模型,模特,M,m")}) == 4
    urls = "client.base_url=http://u:secret1@127.0.0.1:1/v1,http://127.0.0.1:2/v1?key=secret2"
    assert "secret" not in str(list(configs(f"--sweep {urls} --sweep client.headers.X-Key=secret3,secret4")))


def test_a_variant_with_its_own_address_inherits_no_key():
    found = configs("@ conf/blocks.toml")
    assert (found["plain"].client.api_key_var, found["plain"].client.headers) == ("BASE_KEY", {"X-Team": "t"})
    client = found["far-away"].client
    assert (client.api_key_var, list(client.headers), client.timeout) == (None, ["Authorization"], 5)
    assert [source.group_size for source in found["far-away"].source] == [None, 3]


def test_a_variant_that_names_a_provider_inherits_no_address_and_swept_addresses_keep_a_lone_key():
    found = configs("--sweep model=anthropic:m,mistral:7b")
    assert [
        (config.client.provider, bool(config.client.urls), config.client.api_key_var) for config in found.values()
    ] == [
        ("anthropic", False, None),
        (None, True, "BASE_KEY"),  # at a server of one's own, that is a model's name
    ]
    launches = sweep(
        "gsm8k --client.api_key_var K --sweep client.base_url=http://127.0.0.1:1,http://127.0.0.1:2"
    ).launches
    assert [launch.config.client.api_key_var for launch in launches.values()] == ["K", "K"]


def test_a_flag_that_a_variant_overrides_gets_one_warning(capsys):
    found = configs("@ conf/blocks.toml -m flag --sweep seed=1,2")
    assert [config.model for config in found.values()] == ["flag", "flag", "m", "m"]
    assert capsys.readouterr().err == "warning: -m does not apply to the variants that set their own model\n"


def test_a_variant_that_never_began_is_resumed_as_it_was_given(monkeypatch):
    first = sweep("@ conf/base.toml @ conf/blocks.toml --source.b.env.taskset.path here.csv --env.judge.model j")
    save_variants(first.folder, first.saved)
    assert "own-secret-key" not in (first.folder / "sweep.json").read_text()
    monkeypatch.chdir("outputs")
    again = sweep("--resume s --budget.max_tokens 9")
    for name, launch in first.launches.items():
        resumed = again.launches[name]
        assert resumed.spec(0).bases == {"path": str(Path.cwd().parent / "conf")}
        assert (resumed.spec(1).typed, resumed.spec(1).bases) == (["path"], {"path": str(Path.cwd().parent)})
        assert (resumed.config.client, resumed.config.source) == (launch.config.client, launch.config.source)
        assert (resumed.config.budget.max_tokens, list(resumed.layers.shared_seats)) == (9, ["judge"])


def test_a_bare_resume_finds_the_unfinished_sweep_that_is_alike():
    first = sweep("gsm8k --sweep model=a,b")
    save_variants(first.folder, first.saved)
    assert sweep("gsm8k --sweep model=a,b --resume -c 3").folder == first.folder
    assert sweep("gsm8k --sweep model=a,b --resume --seed 1").folder != first.folder


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--sweep model", "takes a key and its values"),
        ("--sweep model=a,,b", "takes a key and its values"),
        ("--sweep model=a,a", "listed twice"),
        ("--sweep seed=1 --sweep seed=2", "swept twice"),
        ("--sweep budget.max_cost=1,2", "for the whole sweep"),
        ("--sweep sampling.temprature=1,2", "--sweep sampling.temprature: unknown key; did you mean"),
        ("--sweep group_size=1,0", "--sweep group_size: should be greater"),
        ("@ nameless.toml", r"variant\[0\] needs a `name`"),
        ("@ twice.toml", "two variants are named"),
        ("@ typo.toml", "typo.toml: variant 'x': modle: unknown key; did you mean 'model'"),
    ],
)
def test_a_bad_sweep_is_refused(line, complaint):
    Path("nameless.toml").write_text('[[variant]]\nmodel = "m"')
    Path("twice.toml").write_text('variant = [{name = "x"}, {name = "X"}]')
    Path("typo.toml").write_text('variant = [{name = "x", modle = "m"}]')
    with pytest.raises(ConfigError, match=complaint):
        configs(line)


def test_a_single_run_refuses_variants():
    with pytest.raises(ConfigError, match="only the `eval` command runs sweeps"):
        load_eval(EVAL.parse(["gsm8k", "@", "conf/blocks.toml"]), [])
