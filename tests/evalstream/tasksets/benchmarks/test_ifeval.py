import json

import pytest

from evalstream import ConfigError
from evalstream.tasksets.benchmarks.ifeval import IFEval
from evalstream.tasksets.benchmarks.ifeval_checks import CHECKS, follows

pytest.importorskip("langdetect")

ENGLISH, GERMAN = "the weather was lovely when we walked there", "das wetter war schön und wir gingen nach hause"
# By kind: its arguments, a reply that follows it, and one that does not.
CASES = {
    "capital_word_frequency": ({"capital_relation": "less than", "capital_frequency": 2}, "A-B c", "AB, CD"),
    "english_capital": ({}, ENGLISH.upper(), ENGLISH),
    "english_lowercase": ({}, ENGLISH, GERMAN),
    "repeat_prompt": ({"prompt_to_repeat": "Say hi."}, " say HI. Hi", "Hi. Say hi."),
    "two_responses": ({}, "a\n******\nb", "a\n******\na"),
    "number_placeholders": ({"num_placeholders": 2}, "[a] [b]", "[a [b]"),
    "postscript": ({"postscript_marker": "P.S."}, "Bye\np. s. Hi", "Bye\nPS Hi"),
    "constrained_response": ({}, "Well. My answer is no.", "no"),
    "json_format": ({}, '```json\n{"a": 1}\n```', "Here: {}"),
    "multiple_sections": ({"section_spliter": "Part", "num_sections": 2}, "Part 1 a Part 2", "Part 1 a part 2"),
    "number_bullet_lists": ({"num_bullets": 2}, "**T**\n* a\n - b", "* a\n* b\n* c"),
    "number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "*a* * *"),
    "title": ({}, "<<T>>", "<< >>"),
    "existence": ({"keywords": ["cat", "dog"]}, "Cats, dogs", "cat"),
    "forbidden_words": ({"forbidden_words": ["cat"]}, "cats", "A Cat."),
    "frequency": ({"keyword": "no", "relation": "at least", "frequency": 2}, "No, no", "no"),
    "letter_frequency": ({"letter": "#", "let_relation": "at least", "let_frequency": 2}, "#a #b", "#a"),
    "response_language": ({"language": "de"}, GERMAN, ENGLISH),
    "nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "so\n\nsoon",
    ),
    "number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb\n***", "a\n***\n***\nb"),
    "number_sentences": ({"relation": "less than", "num_sentences": 3}, "Dr. J. Li has 1.5. Good!", 'A b. "C?" Go'),
    "number_words": ({"relation": "at least", "num_words": 3}, "it's so", "a b"),
    "no_comma": ({}, "a b", "a, b"),
    "end_checker": ({"end_phrase": "Bye."}, '"So, bye."\n', "Bye. Now"),
    "quotation": ({}, '"a\nb"', '"'),
}


@pytest.mark.parametrize("kind", CHECKS)
def test_each_check_tells_a_reply_that_follows_it_from_one_that_does_not(kind):
    arguments, right, wrong = CASES[kind.partition(":")[2]]
    assert [follows(reply, kind, arguments) for reply in (right, wrong, " ")] == [True, False, False]


def test_a_run_reports_the_papers_four_accuracies(ws):
    comma, quoted = "punctuation:no_comma", "startend:quotation"
    rows = [
        {"key": key, "prompt": reply, "instruction_id_list": kinds, "kwargs": [{"language": None}] * len(kinds)}
        for key, (reply, kinds) in enumerate([("a", [comma]), ('Sure\n"a"', [comma, quoted]), ("a,", [comma, quoted])])
    ]
    ws.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
    ws.model.script = lambda request: request.last
    ws.eval("ifeval", "--env.taskset.path", "rows.jsonl")
    assert ws.source()["metrics"] == pytest.approx(
        {"prompt_strict": 1 / 3, "prompt_loose": 2 / 3, "instruction_strict": 0.4, "instruction_loose": 0.6}
    )


@pytest.mark.parametrize("kind", ["made:up", "keywords:existence"])
def test_an_instruction_that_cannot_be_checked_is_refused_before_any_call(tmp_path, kind):
    row = {"key": 1, "prompt": "p", "instruction_id_list": [kind], "kwargs": [{}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    with pytest.raises(ConfigError, match=r"line 1.*cannot be checked"):
        IFEval(path=tmp_path / "rows.jsonl").tasks()
