"""Grading an answer that is the letter of a choice, or several letters."""

import re
import string
from collections.abc import Sequence

from evalstream.graders.answers import Gold, GoldError, accepted, boxes, label_after_box, last_label, spoken, verdict
from evalstream.graders.languages import any_of
from evalstream.graders.normalise import plain_words
from evalstream.score import Score

_LONGEST_LINE = 2000
_CLOSING_CHARACTERS = 600
_LONGEST_UNKNOWN_CHOICE = 40

_DECORATION = re.compile(r"\\[()\[\]]|[*_`$\"{}「」]")
_SPACE = re.compile(r" (?:(?<!\d )|(?!\d))")
_OPTION = rf"(?i:{any_of('option')})"
_OTHER_SCRIPT = r"[^\W\x00-\u052f]"  # not Latin, Greek or Cyrillic, so it may touch a letter, as in "Cです"
_WORD_GOES_ON = rf"(?!{_OTHER_SCRIPT})\w|[+#-]|'\w"
_SURE = r"(?:(?:most |very )?(?:likely|probably)|therefore|thus|then|clearly|definitely|certainly|indeed|actually),? "
_OPENING = re.compile(
    rf"(?:{_SURE})?(?:{_OPTION}:? ?)?[(\['<]? ?(?P<letter>[a-z])(?!{_WORD_GOES_ON})(?P<rest>.*)", re.I
)
_JOINER = rf"(?:[\s,/&+;]|{any_of('and_')}|{_OPTION})"
_SECOND_LETTER = re.compile(
    rf"[)\]']?(?:{_JOINER}|\(?(?i:or|and|maybe)\b)*+[(\[]?"
    rf"(?:[A-Za-z](?=\s*[)\].,/]|\s?{_OTHER_SCRIPT}|$| or\b| and\b)(?!\.\w)|[B-HJ-Z](?= is\b| too\b))"
)
_LATER_HEDGE = re.compile(
    rf"\b(?:or|maybe|wait,?|(?:could|might|may)(?: also)? be) (?:maybe |{_OPTION} ?)*"
    rf"(?:\(?[A-Z](?:[).,]|{_OTHER_SCRIPT})|[A-Z]$|[B-HJ-Z] [a-z])"
    r"|^(?:(?!both|\. ).)*\band \([A-Z]\)(?! is| are|,| and)"
)
_DOUBTED = re.compile(rf"[)\]]? ?\S{{0,2}}? ?(?:{any_of('not_after')}|\?|吗|not$)")
_ENDORSED = re.compile(r"[)\]]? is (?:the )?(?:correct|right|best)\b")
_REJECTED = re.compile(r"\bis (?:wrong|incorrect|not (?:correct|right))\b")
_REASON = re.compile(rf"\s+(?:because|since|as|is|which)\b|\s?{_OTHER_SCRIPT}")
_LETTERED_LINE = re.compile(r"\n([^\w\n]{0,8}(?:\\\w+\{\W?|(?i:option|choice|letter) \W?)?[A-Za-zＡ-Ｚ]\b.*)")
_SUMMARY = re.compile(r"\ball (?:of )?the answers:\n+(?=\(?[A-Z][.)].*\n+\(?[A-Z][.)])")
_SENTENCE_END = re.compile(r"[.!](?<![(\s][A-Z].) +(?=[A-Z(])")
# In a sentence, a letter names a choice only in brackets, or beside words such as "option" and "is correct".
_NAMED = re.compile(
    r"\((?<![\w)]\()([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b|(?<=choose )([A-Z])$"
    r"|(?:^|(?<=, )|(?<=[Ss]o )|(?<=\. ))([A-Z])(?= is (?:correct|the (?:correct|right|best) (?:answer|option|choice)))"
)
_CONCLUDES = re.compile(r"\b(?:is|are|be|choose|select|pick|corresponds to|matches):? (?:option |choice )?\Z")
# "X is (B)" concludes only beside one of these. Without, it may be a remark, as in "A common misconception is (B)".
_SIGN_OF_CONCLUSION = re.compile(
    r"\b(?:therefore|thus|hence|so|consequently|conclu\w+|based on|answer|correct\w*|right|best|closest|most"
    r"|choose|select|pick|correspond\w*|match\w*|which)\b"
)
_THEREFORE = re.compile(r"(?:therefore|thus|hence|so)[:,]? ")
_UNSURE = re.compile(
    r"\b(?:not|no|never|neither|cannot|wrong|incorrect|false|except|unlikely|least|worst|if|unless|whether|maybe|might"
    r"|could|may|some|either|or|another|other|also|but|however|next|first|tempting|distractor|trap|mistake"
    r"|possib\w+|eliminat\w+|exclu\w+|reject\w*|rul\w+ out)\b|n't|\?",
    re.I,
)
_LISTED = re.compile(rf"{_JOINER}*+[(\[]?'?([A-Z]+|[a-z])'?(?!{_WORD_GOES_ON})[)\]]?[.:]?")


def multiple_choice(reply: str, gold: Gold, choices: Sequence[str] | None = None) -> Score:
    """The reply picks the gold letter: in a box, after "Answer:", on a line of its own, or in its closing sentence.

    A reply that picks none, or several, is unparsed. Given the `choices`, lettered from A, a letter beyond them
    is unparsed too, and the full text of one counts as its letter.
    """
    letters = _letters(choices)
    golds = [_gold(text, letters) for text in accepted(gold)]
    letter, unmarked = _chosen(spoken(reply), choices or ())
    return verdict(letter if letter and letter in letters else None, letter in golds, golds, "choice", unmarked)


def select_all(reply: str, gold: str | Sequence[str], choices: Sequence[str] | None = None) -> Score:
    """The reply picks every gold letter and no other, in any order: "A, C", "(A) and (C)" or "AC".

    `gold` is a list of letters, or one text that lists them. The letters stand in boxes, after "Answer:", or alone
    on the last line.
    """
    letters = _letters(choices)
    golds = {_gold(one, letters) for text in accepted(gold) for one in _listed(text, ()) or [text]}
    text = spoken(reply)
    found = boxes(text)
    label = label_after_box(text) if found else last_label(text)
    if label and (label.firm or not found):
        # The list may go on, one choice a line.
        lines = label.rest[:_LONGEST_LINE].partition("\n\n")[0].replace("\n- ", "\n").removeprefix("- ")
        picked = _listed(lines, choices or ()) or _listed(label.line, choices or ())
    elif found:
        is_hedge = len(found) > 1 and re.search(r"\bor\W+boxed", plain_words(text[-_LONGEST_LINE:]))
        picked = set() if is_hedge else _listed(", ".join(found), choices or ())
    else:
        picked = _listed(text.rpartition("\n\n")[2], choices or ()) or _listed(text.rpartition("\n")[2], choices or ())
    answer = ", ".join(sorted(picked)) if picked and picked <= set(letters) else None
    return verdict(answer, picked == golds, [", ".join(sorted(golds))], "list of choices")


def _chosen(text: str, choices: Sequence[str]) -> tuple[str | None, bool]:
    """The reply's letter, and whether it is unmarked: only what a longer text ends on."""
    if found := boxes(text):
        picks = {_pick(box, choices, marked=True) for box in found}
        label = label_after_box(text)
        # A box may hold a step of the working, so unless it holds a letter, any later label decides.
        decides = label and (label.firm or not _pick(found[-1], (), marked=True))
        later = _pick(label.line, choices, marked=True) if label and decides else None
        return later or (picks.pop() if len(picks) == 1 else None), False
    if label := last_label(text):
        # A closing list of "all the answers" repeats the choices, or other questions' answers, and takes nothing back.
        if summary := "answers:" in text and _SUMMARY.search(text):
            is_last = summary.end() == len(text) - len(label.rest)
            label = (is_last and last_label(text[: summary.start()])) or label
        # "Answer:" above a list of the choices does not pick the first of them.
        opening = [_plain(line[:20]).lstrip("(")[:2].replace(")", ".") for line in label.rest.split("\n", 2)[:2]]
        if opening != ["A.", "B."] or f"\n{label.line}" not in text:
            line = label.line.partition("\n")[0]
            return _pick(line, choices, marked=True) or (None if label.firm else _after_its_text(line, choices)), False
    first, final = text.partition("\n")[0], text.rpartition("\n")[2]
    before, _, after = text.rpartition(" is:\n")
    is_introduced = before and not _UNSURE.search(_SENTENCE_END.split(before.rpartition("\n")[2])[-1])
    introduced = after.lstrip().partition("\n")[0] if is_introduced else first
    for line in dict.fromkeys([first, introduced]):
        if letter := _on_own_line(line, text, choices):
            return letter, line != first
    return (first != final and _on_own_line(final, text, choices)) or _in_closing_sentence(text, choices), True


def _pick(line: str, choices: Sequence[str], marked: bool) -> str | None:
    """The one choice that a line opens with."""
    line = _plain(line[:_LONGEST_LINE])
    found = _OPENING.match(line)
    if found and not re.search(r"[\w?]", found["rest"]):
        return found["letter"].upper()
    if by_text := _with_text(line, choices):
        return by_text
    if not found:
        return None
    letter, rest = found["letter"].upper(), found["rest"]
    # What the choice's own words say, such as "A or B", is no hedge.
    if (own := _text_of(letter, choices)) and (quoted := re.match(rf"[)\].:\- ]+{re.escape(own)}(?!\w)", rest, re.I)):
        rest = ")" + rest[quoted.end() :]
    elif not marked and found["letter"].islower() and (choices or len(rest) > _LONGEST_UNKNOWN_CHOICE):
        return None  # "(a) The speed is ..." works out part (a) of the question
    if _SECOND_LETTER.match(rest) or _LATER_HEDGE.search(rest) or _DOUBTED.match(rest):
        return None
    if not marked and _REJECTED.search(rest.lstrip(")].: ").partition(". ")[0]):
        return None
    if _ENDORSED.match(rest) or re.match(r"[)\]]|[.:,](?!\w)|\s+[-–—(]", rest):
        return letter
    # "A" and "I" also begin sentences.
    is_word = letter in "AI" and not _REASON.match(rest)
    return letter if marked and found["letter"].isupper() and not is_word else None


def _with_text(line: str, choices: Sequence[str]) -> str | None:
    """The letter of the one choice that has just this text. Only between digits does a space count."""
    wanted, *texts = (_SPACE.sub("", text).casefold() for text in (line, *(_plain(str(one)) for one in choices)))
    return string.ascii_uppercase[texts.index(wanted) % 26] if texts.count(wanted) == 1 else None


def _text_of(letter: str, choices: Sequence[str]) -> str:
    return "".join(_plain(str(choice)) for choice in choices[ord(letter) - ord("A") :][:1])


def _after_its_text(line: str, choices: Sequence[str]) -> str | None:
    """The letter in "zinc (C)" or "12 m, which is option D"."""
    sentence = _plain(line).partition(". ")[0]
    named = list(_NAMED.finditer(sentence))
    return _affirmed(sentence, named[0], choices, marked=True) if len(named) == 1 else None


def _on_own_line(line: str, text: str, choices: Sequence[str]) -> str | None:
    """The choice on this line, unless the text has another on some line, as a list of the choices does."""
    longest = 2 * max((len(str(choice)) for choice in choices), default=0) + 20
    if len(line) > longest and not _LETTERED_LINE.match(f"\n{line}"):
        return None
    if (letter := _pick(line, choices, marked=False)) and line != text:
        others = {*_LETTERED_LINE.findall(f"\n{text}"), *set(text.split("\n")).intersection(map(str, choices))} - {line}
        if any(_pick(other, choices, marked=False) not in (None, letter) for other in others):
            return None
    return letter


def _in_closing_sentence(text: str, choices: Sequence[str]) -> str | None:
    """The one choice that the last sentence concludes with, as in "So the metal is (C) zinc"."""
    closing = text[-_CLOSING_CHARACTERS:]
    if not any(sign in closing for sign in ("(", "ption ", "hoice ", "choose ", "correct", " answer")):
        return None
    closing = closing.replace(":\n\n", ": ").replace(":\n", ": ").replace("**", "")
    written = _SENTENCE_END.split(closing.rpartition("\n")[2])[-1]
    named = list(_NAMED.finditer(sentence := _plain(written)))
    if len({_letter_of(one) for one in named}) != 1:
        return None
    letter, before = _affirmed(sentence, named[-1], choices, marked=False), closing.removesuffix(written)
    if not letter or not any(word in before for word in (" correct", " right", " best")):
        return letter
    rivals = {_letter_of(one) for one in _NAMED.finditer(before) if _ENDORSED.match(before, one.end())}
    return letter if rivals <= {letter} else None


def _letter_of(named: re.Match[str]) -> str:
    return next(filter(None, named.groups()))


def _affirmed(sentence: str, named: re.Match[str], choices: Sequence[str], marked: bool) -> str | None:
    """The letter that a sentence names, if it asserts that choice without doubt or denial."""
    letter = _letter_of(named)
    before, after = sentence[: named.start()].casefold(), sentence[named.end() :].casefold()
    if own := _text_of(letter, choices).casefold():  # a "not" in the choice's own words denies nothing
        before, after = (re.sub(rf"(?<!\w){re.escape(own)}[.,]?(?!\w) ?", "", side) for side in (before, after))
    claim = re.split(r", as\b|\b(?:because|since)\b", after)[0]
    if _UNSURE.search(f"{before} {claim}") or _SECOND_LETTER.match(sentence, named.end()):
        return None
    follows_its_text = named.start() > 0 and not before
    is_stated = _CONCLUDES.search(before) and (marked or _SIGN_OF_CONCLUSION.search(before))
    is_conclusion = is_stated or (_THEREFORE.fullmatch(before) and not after.strip())
    asserted = follows_its_text or is_conclusion or _ENDORSED.match(" " + after.lstrip(" ,:"))
    return letter if asserted else None


def _listed(text: str, choices: Sequence[str]) -> set[str]:
    """The letters of a text that lists choices. Only a reason may follow them."""
    text, place = _plain(text[:_LONGEST_LINE]), 0
    picked: set[str] = set()
    while found := _LISTED.match(text, place):
        run = found[1].upper()
        if list(run) != sorted(set(run)):  # a word, such as "NONE"
            return set()
        picked.update(run)
        own = _text_of(run[0], choices)
        its_text = re.compile(rf" ?\(?{re.escape(own)}(?!\w)\)?\.?", re.I).match(text, found.end()) if own else None
        place = (its_text or found).end()
        if text[place - 1] == "." and not re.match(r" \(?[A-Z][.)]", text[place:]):  # the sentence is over
            return set() if re.match(r" (?:Or|Maybe|Also)\b", text[place:]) else picked
    rest = text[place:]
    explains = re.match(r",? (?:because|since|(?:are|is) (?:the )?(?:correct|right))\b", rest)
    return picked if not re.search(r"[\w?]", rest) or (explains and not _LATER_HEDGE.search(rest)) else set()


def _plain(text: str) -> str:
    return " ".join(_DECORATION.sub("", plain_words(text)).split()).removesuffix(".")


def _letters(choices: Sequence[str] | None) -> str:
    return string.ascii_uppercase[: len(choices) if choices else None]


def _gold(text: str, letters: str) -> str:
    letter = text.strip("()[]. ").upper()
    if len(letter) != 1 or letter not in letters:
        raise GoldError(f"the gold answer {text!r:.80} is not a letter from A to {letters[-1]}")
    return letter
