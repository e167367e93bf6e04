import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.graders import GoldError, contains, exact, multiple_choice, numeric, regex

RIGHT, WRONG, UNPARSED = "right", "wrong", "unparsed"


def outcome(score):
    assert score.reward in (0, 1) and not (score.unparsed and (score.reward or score.answer))
    return UNPARSED if score.unparsed else RIGHT if score.reward else WRONG


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        (1250, "$1,250.00", RIGHT),
        (1250, "**1250**", RIGHT),
        (1250, "1250 eggs, in all.", RIGHT),
        (16, "216", WRONG),
        (-8, "8", WRONG),
        (8, "It is -8.", WRONG),
        (2.5, "12.5", WRONG),
        ("073", r"\boxed{73}", RIGHT),
        ("073", r"\boxed{73}, so \boxed{73}", RIGHT),
        ("073", r"\boxed{12} no, \boxed{73}", RIGHT),
        ("073", r"\boxed{73} no, \boxed{12}", WRONG),
        (9, r"<think>maybe \boxed{9}", UNPARSED),
        (9, r"<think>\boxed{9}</think>\boxed{4}", WRONG),
        (9, r"so \boxed{9}</think>I give up", UNPARSED),
        (0, "0", RIGHT),
        (0, "none", UNPARSED),
        (0, "", UNPARSED),
        (-8, "The answer is −8", RIGHT),
        (-8, "-$8", RIGHT),
        (-8, "$-8$", RIGHT),
        (-8, "Answer: -**8**", RIGHT),
        (3, "10-3", RIGHT),
        (18, "The answer is $18, for 9 eggs.", RIGHT),
        (18, "**Answer:** 18\n\nI checked it 2 times.", RIGHT),
        (18, "**Final Answer**\n\\[\n18\n\\]\nin 3 steps", RIGHT),
        (18, "Answer: 9 * 2 = 18", RIGHT),
        (18, "Answer: (16 - 7) * 2 = 18", RIGHT),
        (18, "Answer: 18 (as 3 * 3 = 9)", RIGHT),
        (18, "Answer: 9 eggs sell for **$18**.", RIGHT),
        (18, "Answer: She sells 9 eggs and makes $18 a day.", RIGHT),
        (18, "The answer is 12. No, the answer is 18.", RIGHT),
        (18, "The answer is as follows:\n9 * 2 = 18", RIGHT),
        (18, "9 eggs\n#### 18", RIGHT),
        (18, "#### 1. Count\nShe has 18", RIGHT),
        (18, "<answer>18</answer> after 2 tries", RIGHT),
        (18, r"\boxed{\$18 \text{ per day}}", RIGHT),
        (18, r"\boxed{18\text{ m}^2}", RIGHT),
        (18, r"\boxed{18^\circ}", RIGHT),
        (18, r"\boxed{x = 18}", RIGHT),
        (18, r"\boxed{18} and then \boxed{1", RIGHT),
        (18, "１８", RIGHT),
        (18, "答案是18。", RIGHT),
        (3, "Answer: 3 or 4", UNPARSED),
        (4, "Answer: 3 or 4", UNPARSED),
        (3, "Answer: 3-4", UNPARSED),
        (4, "It is 3 apples or maybe 4", UNPARSED),
        (0.5, "Answer: 1/2 or 0.5", RIGHT),
        (3, r"\boxed{3, 4}", UNPARSED),
        (2, r"\boxed{2\sqrt{3}}", UNPARSED),
        (2, "Answer: 2^10", UNPARSED),
        (10, "It is 2^10", UNPARSED),
        (5, "It is 2,5", UNPARSED),
        (2, r"It is $\sqrt{2}$", UNPARSED),
        (9, r"\boxed{9^{9^{9^9}}}", UNPARSED),
        (1000, r"\boxed{1{,}000}", RIGHT),
        (0.5, r"\boxed{\dfrac{1}{2}}", RIGHT),
        (-0.5, r"\boxed{-\frac12}", RIGHT),
        ("3/4", "about .75", RIGHT),
        (2.5, "2½ cups", RIGHT),
        (2, "1/2", WRONG),
        (1e-05, r"1 \times 10^{-5}", RIGHT),
        ("25%", "25 percent", RIGHT),
        ("1 250", "1250", RIGHT),
        (118000, "It is $118 000.", RIGHT),
        (3, r"\boxed{3x^2}", UNPARSED),
        (10**20 + 1, str(10**20), WRONG),
        ([3, 4], "4", RIGHT),
        (18, "Answer: 18\n\nTo verify this answer: 9 + 7 = 16", RIGHT),
        (18, "Answer: 18\n\nThe answer is correct since 18/2 = 9.", RIGHT),
        (18, "The answer is 18 because 18 / 2 = 9", RIGHT),
        (18, "### ✅ Final Answer\n```\n18\n```\nChecked 2 ways", RIGHT),
        (18, '{"answer": 18, "confidence": 0.9}', RIGHT),
        (18, "The answer is not 18.", UNPARSED),
        (18, "It is 18, not 20.", RIGHT),
        (18, "She makes **$18** in 1 day.", RIGHT),
        (18, "She makes $18 (9 eggs at $2).", RIGHT),
        (18, "Answer: In 3 days she makes 18.", RIGHT),
        (16, "She has 16 eggs.\nAnswer: cannot be determined", UNPARSED),
        (9, "\\boxed{9}. No, that is wrong.\nFinal answer: 18", WRONG),
        (18, "\\boxed{18}\nAnswer: She makes $18 in 1 day.", RIGHT),
        (18, r"\boxed{\boxed{\displaystyle 18}}, in \boxed{} as asked", RIGHT),
        (18, "answer = 9 * 2\nThat prints 18", RIGHT),
        (18, "The best option is to buy 3 boxes.\nSo **Day 2** costs 18", RIGHT),
        (18, "Half of 36 (that is, 18)", RIGHT),
        (90, "\\boxed{90}\nAnswer: 1 hour and 30 minutes", RIGHT),
        (2, "Answer: 2:30", UNPARSED),
        (5, "Answer: 5 / 2", WRONG),
        (2_000_000, "Answer: 2 million", RIGHT),
        ("She has 9 * 2 = 18.\n#### 18", "18", RIGHT),
    ],
)
def test_numeric_reads_the_final_number(gold, reply, expected):
    assert outcome(numeric(reply, gold)) == expected


def test_numeric_allows_a_relative_error_only_when_asked():
    assert [numeric("3.14", "3.1416", tolerance=share).reward for share in (0, 0.0001, 0.001)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        ("C", "ANSWER: $C$", RIGHT),
        ("C", "**Answer:** (c)", RIGHT),
        ("D", "ANSWER: Depends", UNPARSED),
        ("A", "ANSWER: A or B", UNPARSED),
        ("A", "Answer: (A), (B)", UNPARSED),
        ("A", "Answer: A/B", UNPARSED),
        ("B", "Answer: B and C", UNPARSED),
        ("A", "Answer: A. red or B. blue", UNPARSED),
        ("A", "Answer: A cat would know", UNPARSED),
        ("I", "Answer: I don't know", UNPARSED),
        ("A", "The answer is a matter of taste", UNPARSED),
        ("E", "Answer: e.g. the first", UNPARSED),
        ("A", "The answer is A because of B", RIGHT),
        ("B", "Answer: B, a blue one", RIGHT),
        ("C", "The correct answer is option C.", RIGHT),
        ("C", r"\boxed{\text{(C)}}", RIGHT),
        ("C", "Answer: B\nOn reflection:\nAnswer: C", RIGHT),
        ("C", "c", RIGHT),
        ("C", "C++", UNPARSED),
        ("B", "The correct option is **B) Paris**.", RIGHT),
        ("B", "Option B is correct.", RIGHT),
        ("B", "Answer: B\n\nThis answer is well supported.", RIGHT),
        ("B", "\\boxed{42}\nAnswer: B", RIGHT),
        ("B", '{"answer": "B"}', RIGHT),
        ("B", "答案：B", RIGHT),
        ("A", "Answer: A ✅", RIGHT),
        ("A", "<answer>A\nGrass is green</answer>", RIGHT),
        ("A", "Answer:\nA. red\nB. blue", UNPARSED),
        ("A", "A. red is wrong.\nSo it is blue.", UNPARSED),
        ("C", "C) green\n\nGrass is that colour.", RIGHT),
        ("C", "Grass is that colour.\n\n**C**", RIGHT),
        ("C", "A. red\nB. blue\nC. green", UNPARSED),
        ("C", "Answer: B", WRONG),
        ("C", "<think>Answer: C", UNPARSED),
        ("C", "<think>Answer: C</think>Answer: A", WRONG),
    ],
)
def test_multiple_choice_reads_one_letter(gold, reply, expected):
    assert outcome(multiple_choice(reply, gold)) == expected


def test_multiple_choice_knows_its_choices_by_text_and_by_number():
    replies = ["Answer: Blue.", "Answer: red", "Answer: Z", "Answer: B. blue"]
    outcomes = [outcome(multiple_choice(reply, "B", ["red", "blue"])) for reply in replies]
    assert outcomes == [RIGHT, WRONG, UNPARSED, RIGHT]


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        ("Paris", " paris.\n", RIGHT),
        ("Paris", "Let me see.\nAnswer: **Paris**", RIGHT),
        ("Paris", "**Answer: Paris**", RIGHT),
        ("Paris", r"\boxed{\text{Paris}}", RIGHT),
        ("Paris", "Paris or Lyon", WRONG),
        ("Paris", "**The answer is Paris.**", RIGHT),
        ("Paris", "The answer is **Paris**. It lies on the Seine.", RIGHT),
        ("Paris", "<answer>\nParis\nLyon\n</answer>", WRONG),
        ("Paris", "\\boxed{Paris}, no.\nAnswer: Lyon", WRONG),
        ("Paris", "<think>Paris", UNPARSED),
        ("Zoë", "Zoe\u0308", RIGHT),
        ("007", "7", WRONG),
        (0, "0", RIGHT),
        ("C++", "C", WRONG),
        ("*", "*", RIGHT),
        ("the answer is no", "The answer is no", RIGHT),
        (["UK", "Britain"], "britain", RIGHT),
    ],
)
def test_exact_ignores_only_decoration(gold, reply, expected):
    assert outcome(exact(reply, gold)) == expected


@pytest.mark.parametrize(
    ("gold", "reply", "expected"),
    [
        ("Paris", "It is PARIS, of course", RIGHT),
        ("cat", "concatenate", WRONG),
        (16, "216", WRONG),
        (8, "it is -8", WRONG),
        (2.5, "12.5", WRONG),
        (2, "2.5", WRONG),
        (250, "1,250", WRONG),
        (16, "It is 16.", RIGHT),
        ("北京", "首都是北京市", RIGHT),
        ("a.c", "abc", WRONG),
        ("Paris", "<think>Paris?</think>Lyon", WRONG),
    ],
)
def test_contains_matches_whole_words_and_numbers(gold, reply, expected):
    assert outcome(contains(reply, gold)) == expected


def test_regex_grades_the_last_match_outside_reasoning():
    replies = ["code=a, code=b", "code=b, code=a", "<think>code=b</think>no idea"]
    assert [outcome(regex(reply, "B", r"code=(\w)")) for reply in replies] == [RIGHT, WRONG, UNPARSED]


def test_letter_case_counts_when_asked():
    for grade in (exact, contains, lambda *pair, **options: regex(*pair, ".+", **options)):
        assert [grade(reply, "pH", case_sensitive=True).reward for reply in ("pH", "ph")] == [1, 0]


def test_the_answer_that_was_read_is_kept():
    assert numeric("so $1,250.00 in all", 3).answer == "$1,250.00"
    assert exact("Answer: **Lyon**.", "Paris").answer == "Lyon"
    assert multiple_choice("Answer: (b)", "A").answer == "B"


@pytest.mark.parametrize(
    ("grade", "gold"),
    [
        *[(numeric, gold) for gold in ("Paris", "2,5", "3 or 4", "(8)", "8-", "02-Jan", "2 million", float("nan"))],
        *[(grade, gold) for grade in (numeric, exact, contains, multiple_choice) for gold in (" ", None, [])],
        (multiple_choice, "2"),
        (multiple_choice, "AB"),
    ],
)
def test_an_unreadable_gold_answer_is_an_error_whatever_the_reply(grade, gold):
    for reply in ("", "Answer: 2"):
        with pytest.raises(GoldError):
            grade(reply, gold)


PIECES = [
    *"0129.,-/{}$ \n^eA(ß½²٣",
    "\\boxed{",
    "\\frac",
    "Answer:",
    "**",
    " or ",
    "<think>",
    "</think>",
    "\ud800",
    "\0",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_reply_makes_a_grader_raise(reply):
    for score in (numeric(reply, 1), exact(reply, "a"), contains(reply, "1"), multiple_choice(reply, "A", ["x", "y"])):
        outcome(score)


@pytest.mark.parametrize("piece", ["9", "1,000", "\\boxed{", "Answer: ", " ", "*", "\n", "A or "])
def test_a_reply_stuck_in_a_loop_is_graded(piece):
    """At this length, a pattern that backtracks would run into the suite's timeout."""
    reply = "Answer: " + piece * (200_000 // len(piece)) + "?"
    assert not any(grade(reply, gold).reward for grade, gold in [(numeric, 7), (exact, "x"), (multiple_choice, "D")])


@pytest.mark.parametrize("ending", ["A common misconception is (B).", "The remaining candidate to examine is option B"])
def test_a_closing_remark_on_a_choice_does_not_pick_it(ending):
    assert multiple_choice(f"Steel rusts. {ending}", "B", ["iron", "zinc", "tin"]).unparsed


def test_a_yes_that_only_agrees_to_help_is_no_answer():
    assert exact("Yes, I can help. Penguins cannot fly.", "yes").reward == 0
