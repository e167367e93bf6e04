"""Config keys from EVALSTREAM_* variables."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from evalstream.errors import ConfigError
from launcher.config.loader import Loader, load_eval
from launcher.config.syntax import EVAL, SFT
from launcher.python_api.arguments import build_launch
from rig.model import failure
from rig.tasksets import playing

SFT_CONFIG = '[trainer]\ndata = "chats.jsonl"\n[[eval.source]]\nenv.taskset.id = "arithmetic"\n'


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("EVALSTREAM_")]:
        monkeypatch.delenv(name)

    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"EVALSTREAM_{name}", value)

    return export


def load(*argv):
    return load_eval(EVAL.parse(argv), ["eval", *argv]).config


def test_variables_override_defaults_and_yield_to_files_and_flags(export, tmp_path):
    export(MODEL="variable", SEED="1", GROUP_SIZE="2", OUTPUT_DIR="runs", SAMPLING__TEMPERATURE="0.5", WARMUP="")
    Path("conf").mkdir()
    Path("conf/a.toml").write_text('model = "file"\nseed = 2\nsampling.top_k = 4')
    config = load("gsm8k", "@", "conf/a.toml", "--seed", "3")
    assert (config.group_size, config.model, config.seed, config.warmup) == (2, "file", 3, 0)
    assert (config.sampling.temperature, config.sampling.top_k, config.output_dir) == (0.5, 4, tmp_path / "runs")


def test_values_take_the_type_of_their_key(export):
    export(
        MODEL="1.5",
        DASHBOARD="false",
        CLIENT='{"timeout": 5, "max_retries": 1}',
        CLIENT__TIMEOUT="7",
        CLIENT__BASE_URL='["http://a/v1", "http://b/v1"]',
        CLIENT__HEADERS='{"X-Team": "007"}',
        SAMPLING__EXTRA_BODY='{"think": false}',
        MONITORS__WANDB__PROJECT="p",
    )
    config = load("gsm8k")
    assert (config.model, config.dashboard, config.client.timeout, config.client.max_retries) == ("1.5", False, 7, 1)
    assert (config.client.urls, config.client.headers) == (["http://a/v1", "http://b/v1"], {"X-Team": "007"})
    assert (config.sampling.extra_body, config.monitors.wandb.project) == ({"think": False}, "p")
    assert load("gsm8k", "--no-monitors.wandb").monitors.wandb is None


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GROUP_SIZE", "many", "should be a valid integer, not 'many'"),
        ("CLIENT__BASE_URL", "user:sk-secret@localhost", "should be an http or https URL"),
        ("CLIENT__BASE_ULR", "http://h/v1", "did you mean 'base_url'"),
        ("CLIENT__HEADERS", "X-Key: sk-secret", "written as JSON"),
        ("CLIENT__API_KEY_VAR", "sk-secret", "not the key itself"),
        ("SAMPLING__MAX_TOKENS", "5", "max_completion_tokens"),
        ("SEED__X", "1", "seed is not a table"),
        ("SOURCE__0__NAME", "x", "config file"),
        ("CLEAN", "true", "give --clean"),
    ],
)
def test_an_error_names_its_variable_and_no_secret(export, name, value, expected):
    export(**{name: value}, CLIENT__TIMEOUT="5", CLIENT__MAX_RETRIES="1", SAMPLING__TOP_K="3")
    with pytest.raises(ConfigError) as caught:
        load("gsm8k")
    assert str(caught.value).startswith(f"$EVALSTREAM_{name}: ")
    assert expected in str(caught.value) and "sk-secret" not in str(caught.value)


def test_a_misspelt_variable_gets_a_warning_and_those_with_other_uses_get_none(export, capsys):
    export(KEY="k", CHECKPOINTS="c", INTERVALS="1", METRICS="m", OWNER_AB12="1", TRAINER__MAX_STEPS="3")
    export(CLIENT_BASE_URL="http://h/v1")
    assert load("gsm8k").client.base_url is None
    assert capsys.readouterr().err == (
        "warning: $EVALSTREAM_CLIENT_BASE_URL sets no config key; did you mean 'EVALSTREAM_CLIENT__BASE_URL'?\n"
    )


def test_credentials_stay_with_the_endpoint_that_the_variables_give(export):
    export(CLIENT__BASE_URL="http://a/v1", CLIENT__API_KEY_VAR="A_KEY", CLIENT__HEADERS='{"X-Key": "secret"}')
    same, other = (load("gsm8k", "--client.base_url", url).client for url in ("http://a/v1", "http://b/v1"))
    assert (same.api_key_var, same.headers) == ("A_KEY", {"X-Key": "secret"})
    assert (other.api_key_var, other.headers) == (None, {})


def test_under_sft_a_variable_is_spelt_like_its_flag(export, tmp_path):
    export(OUTPUT_DIR="runs", TRAINER__MAX_STEPS="3", EVAL__INTERVAL="2", CLIENT__BASE_URL="http://h/v1")
    Path("sft.toml").write_text(SFT_CONFIG)
    config = Loader(SFT, SFT.parse(["@sft.toml"])).load_sft().validate()
    assert (config.eval.output_dir, config.trainer.max_steps, config.eval.interval) == (tmp_path / "runs", 3, 2)
    assert config.eval.client.base_url is None


def test_the_keywords_of_evaluate_override_variables(export):
    export(MODEL="variable", SEED="1")
    config = build_launch("gsm8k", None, [{"seed": 2}]).config
    assert (config.model, config.seed) == ("variable", 2)


def test_pydantic_settings_is_imported_only_for_a_variable(export):
    code = (
        "import sys; from launcher.config import loader; loader.load_eval(loader.EVAL.parse(['gsm8k']), []);"
        "print('pydantic_settings' in sys.modules)"
    )
    export(KEY="k")
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
    export(SEED="1")
    assert subprocess.check_output([sys.executable, "-c", code]) == b"True\n"


def test_a_run_keeps_what_its_variables_gave_and_their_secrets_reach_only_the_endpoint(ws):
    inherited = "str([name for name in os.environ if name.startswith('EVALSTREAM_CLIENT')])"
    own = ws.taskset(playing(f"return await episode.chat().say({inherited}) == 'ok'"))
    secrets = {
        "EVALSTREAM_CLIENT__BASE_URL": f"{ws.model.url}/?key=in-the-url",
        "EVALSTREAM_CLIENT__HEADERS": '{"X-Key": "in-a-header"}',
    }
    where = {"EVALSTREAM_OUTPUT_DIR": "elsewhere", "EVALSTREAM_RUN__NAME": "run"}
    ws.model.script = lambda request: failure(401, f"bad key: {request.headers} {request.raw.url}")
    first = ws.command("eval", own, env=secrets | where | {"EVALSTREAM_SAMPLING__TOP_K": "3"}, status=1)
    assert "give it again" in ws.command("eval", "--resume", "elsewhere/run", status=2).err

    ws.model.script = lambda request: "ok"
    later = {"EVALSTREAM_SAMPLING__TOP_K": "4", "EVALSTREAM_SAMPLING__TEMPERATURE": "1"}
    second = ws.command("eval", "--resume", env=secrets | where | later)
    assert "keeps its saved config" in second.err and "$EVALSTREAM_SAMPLING__TOP_K" in second.err
    request = ws.model.requests[-1]
    assert (request.body["top_k"], request.body.get("temperature"), request.last) == (3, None, "[]")
    assert (request.headers["X-Key"], request.raw.query["key"]) == ("in-a-header", "in-the-url")
    saved = [path.read_text() for path in (ws.path / "elsewhere").rglob("*") if path.is_file()]
    assert not re.search("in-the-url|in-a-header", "".join([*saved, first.err, second.err]))
