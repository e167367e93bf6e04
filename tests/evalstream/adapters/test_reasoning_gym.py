import json
from importlib.util import find_spec

import pytest

from evalstream import ConfigError
from evalstream.adapters.reasoning_gym import ReasoningGym

pytestmark = [
    pytest.mark.skipif(not find_spec("reasoning_gym"), reason="needs the `reasoning-gym` extra"),
    pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning"),
]

EVALUATING = ["binary_matrix", "n_queens", "spiral_matrix", "string_insertion", "countdown", "puzzle24"]
EVALUATING += ["polynomial_multiplication", "simple_integration"]


@pytest.mark.slow
def test_scorers_accept_their_own_answers_and_never_run_a_reply_as_code(tmp_path):
    from evalstream.adapters.reasoning_gym.scoring import score

    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    spelt = "+".join(f"chr({ord(character)})" for character in touch)
    for task in ReasoningGym(families=[*EVALUATING, "prime_factorization", "game_of_life_halting"], size=1).tasks():
        credits = [
            score(task["family"], {}, task.entry.hex(), answer)
            for answer in (task["answer"], touch, repr(touch), f"eval({spelt})", "no idea")
        ]
        assert credits[0] == 1 and max(credits[1:]) < 0.1, task["family"]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_family_that_uses_unseeded_randomness_still_yields_the_same_tasks():
    taskset = ReasoningGym(families=["list_functions"], size=100)
    assert list(taskset.tasks()) == list(taskset.tasks())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": ["count_down"]}, "did you mean 'countdown'"),
        ({"settings": {"leg_counting": {"max_animal": 2}}}, "did you mean 'max_animals'"),
        ({"settings": {"leg_counting": {"max_animals": 0}}}, "leg_counting refuses its settings"),
    ],
)
def test_a_wrong_family_or_setting_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        next(ReasoningGym(**options).tasks())


def test_families_take_turns_and_partial_credit_is_no_pass(ws):
    families, settings = ["leg_counting", "spiral_matrix"], {"spiral_matrix": {"max_n": 3}}
    legs, spiral, near = list(ReasoningGym(families=families, settings=settings, size=2).tasks())[:3]
    replies = {
        legs["question"].rstrip(): f"<think><answer>0</answer></think><answer>{legs['answer']}</answer>",
        spiral["question"].rstrip(): "I do not know.",
        near["question"].rstrip(): f"<answer>1{near['answer']}</answer>",
    }
    ws.model.script = lambda request: replies[request.last.rpartition("\n\n")[0]]
    options = [f"--env.taskset.families={json.dumps(families)}", f"--env.taskset.settings={json.dumps(settings)}"]
    ws.eval("reasoning-gym", *options, "-n", 3, "-c", 1)
    episodes = ws.episodes()
    assert [episode["reward"] for episode in episodes] == [1, 0, 0]
    assert 0 < episodes[2]["metrics"]["partial_credit"] < 1
    assert ws.source()["unparsed"] == 1 and set(ws.source()["tags"]) == {f"family={name}" for name in families}
