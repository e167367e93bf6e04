"""Reading answers as real models write them: reasoning marks, other languages, and closing sentences."""

import pytest

from evalstream import Reply
from evalstream.graders import GoldError, contains, exact, multiple_choice, numeric, regex, select_all
from evalstream.graders.languages import LANGUAGES

METALS = ["iron", "copper", "zinc", "tin"]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<thought>", "</thought>"),
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
        ("Here is my thought process:", "Here is my response:"),
    ],
)
def test_reasoning_is_never_graded(opening, closing):
    thought = r"Perhaps \boxed{12}. No."
    reply = Reply({"content": f"{opening}{thought}{closing}It is 15."})
    assert (reply.reasoning, reply.text) == (thought, "It is 15.")
    assert [numeric(reply.message["content"], gold).reward for gold in (12, 15)] == [0, 1]
    assert numeric(opening + thought, 12).unparsed


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("Use `<think>` and `</think>` tags.", None),
        ("Like so:\n```\n<think>a</think>\n```\nDone", None),
        ("It ends with `</think>`.", None),
        ("analysis of variance", None),
        ("<think>a ` b</think>`c`", "`c`"),
        ("a ``` b</think>\n```\nc\n```", "```\nc\n```"),
    ],
)
def test_a_mark_in_code_or_prose_is_text(content, text):
    assert Reply({"content": content}).text == (text or content)


SENTENCES = {
    "English": ("The answer is {}.", "The answer is {} or {}.", "The answer is not {}."),
    "Arabic": ("الإجابة الصحيحة هي {}", "الجواب: {} أو {}", "الإجابة ليست {}"),
    "Bengali": ("উত্তর হল {}।", "উত্তর: {} বা {}", "উত্তর {} নয়।"),
    "Chinese": ("所以答案为{}。", "答案：{}或{}", "答案不是{}。"),
    "French": ("La réponse finale est : {}.", "Réponse : {} ou {}", "La réponse n'est pas {}."),
    "German": ("Die Antwort lautet {}.", "Antwort: {} oder vielleicht {}", "Die Antwort ist nicht {}."),
    "Hindi": ("उत्तर: {}", "उत्तर: {} या {}", "उत्तर: {} नहीं है"),
    "Italian": ("La risposta corretta è {}.", "Risposta: {} o {}", "La risposta non è {}."),
    "Japanese": ("答えは{}です。", "答えは{}または{}です。", "答えは{}ではありません。"),
    "Korean": ("정답은 {}입니다.", "정답: {} 또는 {}", "정답은 {}가 아닙니다."),
    "Portuguese": ("A resposta é {}.", "Resposta: {} ou {}", "A resposta não é {}."),
    "Russian": ("Ответ — {}.", "Ответ: {} или {}", "Ответ: не {}."),
    "Spanish": ("**Respuesta final:** {}", "La respuesta es {} o {}.", "La respuesta no es {}."),
    "Swahili": ("Jibu ni {}.", "Jibu ni {} au {}.", "Jibu sio {}."),
    "Telugu": ("సమాధానం {}.", "సమాధానం: {} లేదా {}", "సమాధానం {} కాదు."),
    "Thai": ("คำตอบคือ {}", "คำตอบคือ {} หรือ {}", "คำตอบไม่ใช่ {}"),
}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("grade", "gold", "other"), [(numeric, "18", "20"), (multiple_choice, "C", "B")])
def test_each_language_marks_hedges_and_denies(language, grade, gold, other):
    marked, hedge, denial = SENTENCES[language]
    assert grade(f"3 + 4\n{marked.format(gold)}\n5 + 6", gold).reward == 1
    for reply in (hedge.format(gold, other), hedge.format(other, gold), denial.format(gold)):
        assert grade(reply, gold).reward == 0, reply


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("analysisZinc fits best.assistantfinalAnswer: C", "C"),
        ("The answer is <|begin_of_box|>C<|end_of_box|>.", "C"),
        ("It galvanises steel. So the metal described is (C) zinc.", "C"),
        ("Galvanising needs it, so the best response is (C).", "C"),
        ("Steel is coated with it. Therefore, option C is correct.", "C"),
        ("锌可以防锈。\n【答案】C", "C"),
        ("所以答案为C", "C"),
        ("答案：（C）", "C"),
        ("答案：B 或 C", None),
        ("Zink schützt Stahl.\nAntwort: C", "C"),
        ("El zinc protege.\nRespuesta: C", "C"),
        ("아연입니다.\n정답: C", "C"),
        ("Answer: Ｃ", "C"),
        ("The answer is most likely C.", "C"),
        ("That makes \\boxed{12}. The answer is (D).", "D"),
        ("锌可以防锈，故选C。", "C"),
        ("The answer is (C) for that reason.", "C"),
        ("The answer is (C) for steel and (B) for pipes.", None),
        ("The answer is (C) since steel rusts and (B) is too soft.", "C"),
        ("Answer: C. zinc or B. copper", None),
        ("Hence, C is the correct answer.", "C"),
        ("Zinc fits. Therefore, (C).", "C"),
        ("Vitamin C is the best answer to scurvy.", None),
        ("Some say the metal is (C).", None),
        ("Answer: C vs D", None),
        ("The answer is C, no wait, B", None),
        ("Answer: C\nThe answers are listed above.", "C"),
        ("Answer: C\nIncorrect answers: A, B", "C"),
        ("The answer is (C).\n\nTo sum up all the answers:\nA. iron\nB. copper\nC. zinc", "C"),
        ("The answer is (C).\n\nHere are all the answers:\n\nD. 38\nA. gills", "C"),
        ("The answer is (C). Weighing all the answers:\nA. iron\nB. copper\nThe answer is (B).", "B"),
        ("The answer is (C). Wait, after weighing all the answers:\nB. copper", "B"),
        ("The answer is (C). No, the answers are B and C.", None),
        ("The closest answer is zinc, which is option (C). It may not last.", "C"),
        ("(a) The mass is 65 g, and so the", None),
        ("c) zinc", "C"),
        ("One to rule out is:\n\nC. zinc\n\nIt corrodes before steel does.", None),
        ("The one that fits is:\n\nC. zinc\n\nIt corrodes before steel does.", "C"),
        ("答案是C吗？", None),
        ("答案：B、C", None),
        ("Antwort: B und C", None),
        ("La respuesta es la opción C.", "C"),
        ("Respuesta: A y C", None),
        ("The answer is zinc (C).", "C"),
        ('The best of them would be "zinc" (C), as it corrodes first.', "C"),
        ("The answer is most likely C, but it could be B.", None),
        ("The answer is possibly C.", None),
        ("So the metal is not (C) zinc.", None),
        ("So the metal is (B) or (C).", None),
        ("So the metal is (C) zinc or tin.", None),
        ("One that we can rule out is (C).", None),
        ("If it were grey, it would be (C).", None),
        ("Could the metal be (C)?", None),
        ("Let us look at option C", None),
        ("It is grey. Option B is correct. Option C is correct.", None),
        ("Take each in turn.\n(A) iron rusts\n(B) copper is red", None),
        (r"\boxed{B} or \boxed{C}", None),
    ],
)
def test_the_choice_that_is_read(reply, letter):
    assert multiple_choice(reply, "C", METALS).answer == letter


@pytest.mark.parametrize(
    ("reply", "gold", "reward"),
    [
        (
            "<|channel|>analysis<|message|>Perhaps \\boxed{12}. No.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>It is 15.",
            "12",
            0,
        ),
        ("<seed:think>My guess is \\boxed{12}. That fails.</seed:think>There are 15.", "12", 0),
        ("So <|begin_of_box|>15<|end_of_box|> crates fit in 2 vans.", "15", 1),
        ("উত্তর: ১৮", "18", 1),
        ("他赚了7万元。", "70000", 1),
        ("The answer is 12 rows times 5 seats, which equals 60 seats.", "60", 1),
        ("الإجابة: ٢٫٥", 2.5, 1),
        ("มี ๑๘ ตัว", 18, 1),
        ("答えは1万2500円です。", 12500, 1),
        ("答えは1万2500円です。", 2500, 0),
        ("3천5백만 원", 35_000_000, 1),
        ("The answer is 18 (or 20).", 18, 0),
        ("The answer is 0.5 (or 50%).", 0.5, 1),
        ("重5千克", 5000, 0),
        ("₹1,14,200", 114200, 1),
        ("It weighs 5kg", 5000, 0),
        ("The answer is 12 rows times 5 seats, which equals 60 seats.", 12, 0),
        ("The answer is 60, which is 12 times 5.", 60, 1),
        (r"\boxed{3} or \boxed{4}", 4, 0),
        (r"\boxed{1/2} or \boxed{0.5}", 0.5, 1),
        ("Answer: 9", "9 (pears)", 1),
        ("Step 1. " * 500 + "She has 1 250 000 of them. " + "That is all. " * 500, 1_250_000, 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_numbers_in_other_forms(reply, gold, reward):
    assert numeric(reply, gold).reward == reward


@pytest.mark.parametrize(
    ("reply", "gold"),
    [("2,5", 2.5), ("70.000", 70000), ("Antwort: 1.250,75 €", 1250.75), ("1,250", 1.25), ("1 250,125", 1250.125),
     (r"\boxed{2{,}5}", 2.5), ("2.5", 2.5), ("0.125", 0.125), ("Es sind **2,5** in 3 Tagen", 2.5)],
)  # fmt: skip
def test_a_decimal_comma_applies_to_the_reply(reply, gold):
    assert [numeric(reply, one, decimal=",").reward for one in (gold, gold * 1000)] == [1, 0]


@pytest.mark.parametrize(
    ("reply", "gold", "reward"),
    [
        ("analysisOne word is wanted. That is Lima.assistantfinalLima", "Lima", 1),
        ("<|channel>thought\n<channel|>Lima", "Lima", 1),
        ("<thought>Short reply.</thought>Oslo", "Oslo", 1),
        ("Antwort: Wien", "Wien", 1),
        ("No, penguins cannot fly.", "No", 1),
        ("So the answer is yes, it can.", "yes", 1),
        ("Hence the answer (yes or no) is No.", "No", 1),
        ("答えは東京です。", "東京", 1),
        ("**No**, it has no wings.", "no", 1),
        ("False. Penguins swim.", "false", 1),
        ("No, penguins cannot fly.", "Yes", 0),
        ("No one knows.", "No", 0),
        ("Yes, and no.", "Yes", 0),
        ("No, wait: yes it can.", "No", 0),
        ("No, I don't know.", "No", 0),
        ("No, it is too heavy. Actually, yes it can.", "No", 0),
        ("Yes, but actually it is false.", "Yes", 0),
        ("Yes, it flies. On second thought, it only swims.", "Yes", 0),
        ("True. However, bats fly too, so the statement is not true.", "True", 0),
        ("True. It is not true of bats, but they are no birds.", "True", 1),
        ("Yes, if it is young; no if it is old.", "Yes", 0),
        ("Paris, Texas", "Paris", 0),
        ("x²", "x2", 0),
    ],
)
def test_words_in_other_forms(reply, gold, reward):
    assert exact(reply, gold).reward == reward


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *[(reply, "A, C") for reply in (
            "A, C", "AC", "c, a", "Answer: C and A.", "The answers are (A) and (C) because both rust.",
            r"\boxed{A} and \boxed{C}", r"\boxed{A,C}", "Answer:\n- A. iron\n- C. zinc", "答案：A、C",
            "Both are grey.\n**A, C**", "Answer: A, C\nB is red.", "Answer: A, C. Both are grey.",
            "Answer: ['A', 'C']",
        )],
        ("Answer: A", "A"),
        ("Answer: A, B, C", "A, B, C"),
        *[(reply, None) for reply in (
            "Answer: A or C", "Answer: A, C or D", "Answer: A, not C", "Answer: A, C?", "Answer: A, Z", "BAD",
            "A cat", r"\boxed{A} or \boxed{C}", "", "Answer: A, C. Maybe D too.",
        )],
    ],
)  # fmt: skip
def test_select_all_wants_the_whole_set(reply, answer):
    for gold in (["C", "A"], "A, C", "AC"):
        score = select_all(reply, gold, METALS)
        assert (score.answer, score.reward, score.gold) == (answer, answer == "A, C", "A, C")


def test_select_all_refuses_a_gold_letter_beyond_the_choices():
    with pytest.raises(GoldError, match="from A to D"):
        select_all("", ["A", "E"], METALS)


def test_every_score_says_what_was_expected_and_why():
    wrong = numeric("Answer: 17", "9 * 2 = 18\n#### 18")
    assert (wrong.gold, wrong.reason) == ("18", 'the answer "17" does not match "18"')
    for grade in (exact, contains, multiple_choice, lambda *pair: regex(*pair, r"\w")):
        scores = [grade(reply, ["A", "B"]) for reply in ("B", "C", "")]
        assert {score.gold for score in scores} == {"A or B"}
        assert all(score.reason for score in scores) and scores[0].reason != scores[1].reason
