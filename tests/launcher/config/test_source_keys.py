"""Flags and words that pick among several sources, and the warnings for a value that is lost."""

import shlex
from pathlib import Path

import pytest

from evalstream.errors import ConfigError
from evalstream.loading import tasksets
from evalstream.loading.options import build_taskset
from launcher.config.loader import load_eval
from launcher.config.syntax import EVAL

THREE = """
[[source]]
name = "math-1.5"
env.taskset.id = "arithmetic"
sampling.temperature = 0.6
[[source]]
env.taskset.id = "reverse-text"
[[source]]
name = "poker"
env.taskset.id = "kuhn-poker"
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("three.toml").write_text(THREE)


def launch(line):
    return load_eval(EVAL.parse(shlex.split(line)), [])


def names(line):
    return [source.name for source in launch(line).config.source]


def test_a_flag_names_its_source():
    line = "@ three.toml --source.math-1.5.group-size 4 --source.reverse-text.shuffle poker reverse-text math-1.5"
    sources = launch(line).config.source
    assert [(source.group_size, source.shuffle) for source in sources] == [(4, None), (None, True), (None, None)]
    with pytest.raises(ConfigError, match="no source is named 'pokr'; did you mean 'poker'"):
        launch("@ three.toml --source.pokr.group_size 2")


def test_several_sources_are_chosen_by_name_and_other_words_are_tasksets():
    assert names("poker math-1.5 @ three.toml") == ["math-1.5", "poker"]
    assert names("gsm8k poker @ three.toml") == ["poker", "gsm8k"]
    assert names("gsm8k arithmetic") == ["gsm8k", "arithmetic"]
    Path("seat.toml").write_text("env.agent.max_turns = 3")
    sources = launch("gsm8k arithmetic @ seat.toml").config.source
    assert [(source.name, source.env.seats["agent"].max_turns) for source in sources] == [
        ("gsm8k", 3),
        ("arithmetic", 3),
    ]


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("@ three.toml --sampling.temperature 0", "give --source.math-1.5.sampling.temperature"),
        ("@ three.toml @ other.toml", "the sources of other.toml replace those of three.toml"),
        ("@ three.toml -m a -m b", "give --sweep model=a,b"),
        ("@ other.toml -m a", "-m does not apply to the source gsm8k, which sets its own env.agent.model"),
        ("@ three.toml --sampling.temperature 0.6 --sampling.top_p 0.5 -m a -m a", ""),
        ("@ three.toml --sampling.temperature 0 --source.math-1.5.sampling.temperature 1", ""),
    ],
)
def test_a_value_that_is_lost_gets_one_warning(capsys, line, warning):
    Path("other.toml").write_text('[[source]]\nenv.taskset.id = "gsm8k"\nenv.agent.model = "own"')
    launch(line)
    err = capsys.readouterr().err
    assert warning in err and err.count("warning") == bool(warning)


def test_the_warnings_change_no_result():
    config = launch("@ three.toml --sampling.temperature 0 -m a -m b").config
    assert (config.model, config.source[0].sampling.temperature) == ("b", 0.6)


def test_no_with_an_underscore_switches_off_unless_it_is_part_of_a_key():
    Path("stream.toml").write_text("client.stream = true")
    config = launch("--client.no_stream gsm8k @ stream.toml --sampling.extra_body.no_repeat_ngram_size 3").config
    assert (config.client.stream, config.sampling.extra_body) == (False, {"no_repeat_ngram_size": 3})


def test_none_gives_a_key_its_default_again():
    Path("rows.jsonl").write_text('{"question": "1+1", "answer": "2"}\n')
    Path("own.toml").write_text('seed = 4\nenv.taskset = {id = "dataset", path = "rows.jsonl", answer_field = "gold"}')
    loaded = launch("@ own.toml --env.taskset.answer_field None --seed None")
    assert (build_taskset(loaded.spec(0)).answer_field, loaded.config.seed) == ("answer", 0)


def test_the_word_after_resume_may_be_an_installed_taskset(monkeypatch):
    monkeypatch.setattr(tasksets, "installed", lambda group: {"quiz": "quiz:Quiz"})
    config = launch("--resume quiz").config
    assert (config.resume, config.source[0].name) == (True, "quiz")
    with pytest.raises(ConfigError, match="is not a run folder"):
        launch("--resume quizz")


@pytest.mark.slow
def test_a_seat_is_set_for_the_sources_that_have_it(ws):
    ws.write("three.toml", THREE)
    ws.model.listing.append({"id": "rival"})
    flags = ["@", "three.toml", "poker", "math-1.5", "-n", 2, "-m", "scripted"]
    ws.eval(*flags, "--env.opponent.model", "rival")
    sources = ws.summary()["sources"]
    assert (sources["poker"]["seats"]["opponent"]["model"], list(sources["math-1.5"]["seats"])) == ("rival", ["agent"])
    ws.command("eval", "--resume", ws.folder())
    refused = ws.eval(*flags, "--env.oponent.model", "rival", name="typo", status=2)
    assert "--env.oponent.model: no source has a seat 'oponent'; did you mean 'opponent'" in refused.err


@pytest.mark.slow
def test_resuming_one_source_keeps_the_others(ws):
    ws.write("three.toml", THREE)
    ws.eval("@", "three.toml", "math-1.5", "reverse-text", "-n", 2)
    before = ws.summary()["sources"]["reverse-text"]
    ws.eval("math-1.5", "@", "three.toml", "--resume", "-n", 3)
    assert ws.summary()["sources"]["reverse-text"] == before
    assert [source["scored"] for source in ws.summary()["sources"].values()] == [3, 2]
    assert "Nothing is owed: all 5 episodes" in ws.command("eval", "--resume", ws.folder()).err
    assert len(ws.model.requests) == 5
