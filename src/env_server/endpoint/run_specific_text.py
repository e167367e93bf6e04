"""Finds the parts of a prompt that change from one run of a program to the next, such as the date. Pure."""

import re
from collections.abc import Iterable

_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    "|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NAMED_DATE = rf"(?:{_MONTH} +{_DAY}|{_DAY} {_MONTH})(?:,? \d{{4}})?"
_NUMERIC_DATE = r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]20\d\d"
_DATE = rf"\b(?:{_WEEKDAY},? +)?(?:{_NAMED_DATE}|{_NUMERIC_DATE})(?!\d)(?: \(?{_WEEKDAY}\b\)?)?"
_ZONE = r"Z| ?[+-]\d\d:?\d\d| [A-Z]{3,5}\b"
_TIME = rf"(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?:{_ZONE})?(?: 20\d\d)?(?!\d)"
_ZONE_NAME = r"(?<=<timezone>)[^<>]+(?=</timezone>)"  # codex states the host's
_UNIX_TIME = r"\b1[7-9]\d{8}(?:\d{3}|\.\d+)?\b"
_TEMPORARY_NAME = r"(?<=/)tmp(?:\.[A-Za-z0-9]{10}|[a-z0-9_]{8})\b"  # as mktemp and Python's tempfile make them
_RANDOM_ID = r"\b[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]*)\b"


def pattern(role: str, places: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose `split` gives such parts at the odd positions. `places` are further ones, such as folders."""
    kinds = [
        *map(re.escape, sorted(places, key=len, reverse=True)),
        _DATE,
        _TIME,
        _ZONE_NAME,
        _UNIX_TIME,
        _TEMPORARY_NAME,
    ]
    if role != "user":  # there, an id is more likely to be a commit or a record that the request is about
        kinds.append(_RANDOM_ID)
    return re.compile(f"({'|'.join(kinds)})")
