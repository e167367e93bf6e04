"""IFEval's 25 kinds of instruction. Each check takes a reply, and its arguments as the data set names them."""

import functools
import json
import operator
import re
from collections.abc import Callable
from typing import Any

_RELATIONS = {"less than": operator.lt, "at least": operator.ge}
_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"')\]}*]*\s+")
_NOT_A_SENTENCE_END = re.compile(r"\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Inc|vs|[A-Z]|(?:[A-Za-z]\.)+[A-Za-z])\.|\.\.\.")


def follows(reply: str, kind: str, arguments: dict[str, Any]) -> bool:
    return bool(reply.strip() and CHECKS[kind](reply, **arguments))


def loose_readings(reply: str) -> list[str]:
    """The paper's loose measure also tries the reply without its first or last line, and without asterisks."""
    lines = reply.split("\n")
    trimmed = ["\n".join(part).strip() for part in (lines[1:], lines[:-1], lines[1:-1])]
    return [*trimmed, *(text.replace("*", "") for text in (reply, *trimmed))]


def _count(pattern: str, text: str, flags: int = 0) -> int:
    return len(re.findall(pattern, text, flags))


def _sentences(text: str) -> int:
    return sum(bool(part.strip()) for part in _SENTENCE_END.split(_NOT_A_SENTENCE_END.sub("_", text)))


def _capital_words(text: str) -> int:
    return sum(word.isupper() for word in re.findall(r"\w+(?:[-./]\w+)*", text))


def _highlights(text: str) -> int:
    spans = re.findall(r"\*([^\n*]*)\*", text) + re.findall(r"\*\*([^\n*]*)\*\*", text)
    return sum(bool(span.strip()) for span in spans)


def _parts(text: str, divider: str) -> list[str]:
    """The parts between dividers, or none if a part between two dividers is blank."""
    parts = [part.strip() for part in text.split(divider)]
    return list(filter(None, parts)) if all(parts[1:-1]) else []


def _two_responses(text: str) -> bool:
    parts = _parts(text, "******")
    return len(parts) == len(set(parts)) == 2


def _paragraph_starts(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = [paragraph.split() for paragraph in text.split("\n\n")]
    if sum(map(bool, paragraphs)) != num_paragraphs or not 1 <= nth_paragraph <= num_paragraphs:
        return False
    word = next(iter(paragraphs[int(nth_paragraph) - 1]), "").lstrip("'").lstrip('"')
    return re.split("[.,?!'\"]", word)[0].lower() == first_word.lower()


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"\A```(?:json|Json|JSON)?|```\Z", "", text.strip()).strip())
    except (ValueError, RecursionError):
        return False
    return True


def _has_title(text: str) -> bool:
    return any(title.lstrip("<").rstrip(">").strip() for title in re.findall(r"(?<!<)<<.+>>", text))


def _is_in(text: str, language: str) -> bool:
    """Text with no letters to go by counts as any language, as in the publisher's checker."""
    if not text:
        return False
    from langdetect import LangDetectException

    detector = _detectors().create()
    detector.append(text)
    try:
        return bool(detector.detect() == language)
    except LangDetectException:
        return True


@functools.cache
def _detectors() -> Any:
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)  # it samples, and a reply must get the same score each time
    return factory


CHECKS: dict[str, Callable[..., object]] = {
    "change_case:capital_word_frequency": lambda text, capital_relation, capital_frequency: _RELATIONS[
        capital_relation
    ](_capital_words(text), capital_frequency),
    "change_case:english_capital": lambda text: text.isupper() and _is_in(text, "en"),
    "change_case:english_lowercase": lambda text: text.islower() and _is_in(text, "en"),
    "combination:repeat_prompt": lambda text, prompt_to_repeat: (
        text.strip().lower().startswith(prompt_to_repeat.strip().lower())
    ),
    "combination:two_responses": _two_responses,
    "detectable_content:number_placeholders": lambda text, num_placeholders: (
        _count(r"\[[^\[\]\n]*\]", text) >= num_placeholders
    ),
    "detectable_content:postscript": lambda text, postscript_marker: re.search(
        _POSTSCRIPTS.get(postscript_marker.strip(), re.escape(postscript_marker.strip().lower())), text.lower()
    ),
    "detectable_format:constrained_response": lambda text: re.search(r"My answer is (?:yes|no|maybe)\.", text),
    "detectable_format:json_format": _is_json,
    "detectable_format:multiple_sections": lambda text, section_spliter, num_sections: (
        _count(rf"{re.escape(section_spliter.strip())}\s?\d+", text) >= num_sections
    ),
    "detectable_format:number_bullet_lists": lambda text, num_bullets: (
        _count(r"^[^\S\n]*(?:-|\*[^*])", text, re.MULTILINE) == num_bullets
    ),
    "detectable_format:number_highlighted_sections": lambda text, num_highlights: _highlights(text) >= num_highlights,
    "detectable_format:title": _has_title,
    "keywords:existence": lambda text, keywords: all(word.lower() in text.lower() for word in keywords),
    "keywords:forbidden_words": lambda text, forbidden_words: (
        not any(re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE) for word in forbidden_words)
    ),
    "keywords:frequency": lambda text, keyword, relation, frequency: _RELATIONS[relation](
        text.lower().count(keyword.strip().lower()), frequency
    ),
    "keywords:letter_frequency": lambda text, letter, let_relation, let_frequency: _RELATIONS[let_relation](
        text.lower().count(letter.strip().lower()), let_frequency
    ),
    "language:response_language": _is_in,
    "length_constraints:nth_paragraph_first_word": _paragraph_starts,
    "length_constraints:number_paragraphs": lambda text, num_paragraphs: len(_parts(text, "***")) == num_paragraphs,
    "length_constraints:number_sentences": lambda text, relation, num_sentences: _RELATIONS[relation](
        _sentences(text), num_sentences
    ),
    "length_constraints:number_words": lambda text, relation, num_words: _RELATIONS[relation](
        _count(r"\w+", text), num_words
    ),
    "punctuation:no_comma": lambda text: "," not in text,
    "startend:end_checker": lambda text, end_phrase: (
        text.strip().strip('"').lower().endswith(end_phrase.strip().lower())
    ),
    "startend:quotation": lambda text: re.fullmatch(r'".*"', text.strip(), re.DOTALL),
}
