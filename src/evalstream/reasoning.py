"""Telling a model's reasoning from its answer, where the server leaves both in one text."""

import re

_THOUGHT_MARKS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM, Phi, OLMo, Nemotron and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE Deep
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "<longcat_think>": "</longcat_think>",
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi-VL
    "<|channel>thought": "<channel|>",  # Gemma
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
# These marks are ordinary words, so they count only in a reply that begins with the first.
_THOUGHT_WORDS = {
    r"analysis(?=[A-Z]|\S.*assistantfinal)": "assistantfinal",  # gpt-oss, from a server that drops special tokens
    "Here is my thought process:": "Here is my response:",  # Granite 3.2
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",  # Apriel
}
# What the same models put around the answer that follows.
_ANSWER_MARKS = (
    "<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|begin_of_solution|>", "<|end_of_solution|>", "<|return|>", "<|end|>",
    "<|start|>assistant", "[END FINAL RESPONSE]",
)  # fmt: skip

_MARKS = [*_THOUGHT_MARKS, *_THOUGHT_MARKS.values()]
_MARK = re.compile("|".join(map(re.escape, _MARKS)))
# A pattern with one first character is ten times quicker to search for than one with several.
_MARKS_BY_START = {
    start: re.compile("|".join(re.escape(mark) for mark in _MARKS if mark[0] == start))
    for start in {mark[0] for mark in _MARKS}
}
_OPENING_WORDS = re.compile(r"\s*(?:" + "|".join(f"({words})" for words in _THOUGHT_WORDS) + ")", re.DOTALL)
_ANSWER_MARK = re.compile("|".join(map(re.escape, _ANSWER_MARKS)))


def split_reasoning(content: str) -> tuple[str, str]:
    """The reasoning and the answer. A thought may be cut off, or have been opened by the chat template."""
    if opening := _OPENING_WORDS.match(content):
        closing = list(_THOUGHT_WORDS.values())[(opening.lastindex or 1) - 1]
        thought, _, answer = content[opening.end() :].partition(closing)
        thoughts = [thought]
    else:
        thoughts, answer = _between_marks(content) if _holds_mark(content) else ([], content)
    if not thoughts:
        return "", content
    return _ANSWER_MARK.sub("", "\n".join(thoughts)).strip(), _ANSWER_MARK.sub("", answer).strip()


def begins_in_thought(content: str) -> bool:
    """Whether the text closes a thought that it did not open, as it does when the chat template opens one."""
    first = _MARK.search(content) if _holds_mark(content) else None
    return first is not None and first[0] not in _THOUGHT_MARKS


def _holds_mark(content: str) -> bool:
    for start, marks in _MARKS_BY_START.items():  # noqa: SIM110 (`any` takes three times as long, for every reply)
        if start in content and marks.search(content):
            return True
    return False


def _between_marks(content: str) -> tuple[list[str], str]:
    thoughts: list[str] = []
    answer: list[str] = []
    start = counted = backticks = 0
    thinking = quoted = False
    for mark in _MARK.finditer(content):
        opens = mark[0] in _THOUGHT_MARKS
        backticks += content.count("`", counted, mark.start())
        counted = mark.end()
        if thinking and opens:
            continue
        # A mark in Markdown code is text. A thought that the template opened may leave a backtick unpaired, so
        # a closing mark needs more: a backtick right after it, or an opening mark that was in code.
        in_code = not thinking and backticks % 2 and content.find("`", counted) >= 0
        if in_code and (opens or quoted or content.startswith("`", counted)):
            quoted = True
            continue
        before = content[start : mark.start()]
        if opens:
            answer.append(before)
        elif thinking:
            thoughts.append(before)
        else:
            thoughts.append("".join([*answer, before]))
            answer.clear()
        start, thinking, backticks = mark.end(), opens, 0
    (thoughts if thinking else answer).append(content[start:])
    return thoughts, "".join(answer)
