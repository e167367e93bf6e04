"""The words with which a reply marks, hedges or denies its answer, in each language that the graders read."""

import re
from typing import NamedTuple


class Language(NamedTuple):
    """Each field lists words or phrases in lower case, separated by `|`."""

    answer: str
    """The noun of a label, as in "Answer:"."""
    qualifier: str
    """What may stand between that noun and the colon or verb, as in "Respuesta final:"."""
    verb: str
    """What joins the noun to the answer, as in "the answer is"."""
    option: str
    """What may stand before a choice's letter."""
    or_: str
    and_: str
    maybe: str
    not_: str = ""
    """A denial that stands before what it denies."""
    not_after: str = ""
    """A denial that stands after it."""
    ending: str = ""
    """What closes the sentence after the answer."""


# fmt: off
LANGUAGES = {
    "English": Language(
        "answer", "to the question|to this question|to the problem|to this problem|here|choice|option",
        "is|would be", "option|options|choice|choices|letter", "or|vs|vs.", "and",
        "maybe|possibly|perhaps", "not|isn't|cannot be|can't be"),
    "Arabic": Language(
        "الإجابة|الاجابة|الجواب", "النهائية|النهائي|الصحيحة|الصحيح", "هي|هو", "الخيار", "أو|او", "و", "ربما",
        "ليس|ليست"),
    "Bengali": Language(
        "উত্তর", "টি", "হল|হলো|হবে|হচ্ছে", "বিকল্প", "বা|অথবা|কিংবা", "এবং|ও", "হয়তো", not_after="নয়"),
    "Chinese": Language(
        "答案|正确选项|正確選項", "选项|選項|应该|應該|应|應|就", "是|为|為|选|選",
        "选项|選項|选|選", "或者|或是|或|还是|還是",
        "和|与|與|及", "可能是|也许是", "不是|不为|不為|不选|并非", "不对|不正确|是错|错误"),
    "French": Language(
        "réponse|reponse", "finale|correcte", "est", "l'option|le choix", "ou|ou bien", "et", "peut-être", "pas"),
    "German": Language(
        "antwort", "", "ist|lautet", "option", "oder|bzw.", "und", "vielleicht", "nicht|keine",
        "ist falsch|ist nicht"),
    "Hindi": Language("उत्तर|जवाब", "", "है", "विकल्प", "या|अथवा", "और", "शायद", not_after="नहीं", ending="है"),
    "Italian": Language(
        "risposta", "finale|corretta|giusta|esatta", "è", "l'opzione|opzione|la", "o|oppure", "e", "forse", "non è"),
    "Japanese": Language(
        "答え|正解", "", "は", "選択肢", "または|もしくは|あるいは|か", "と", "たぶん",
        not_after="ではな|ではあり|じゃな|でな", ending="です|である|になります|となります"),
    "Korean": Language(
        "정답|답", "", "은|는", "선택지|보기", "또는|혹은|아니면|이나|나", "와|과|및|그리고", "아마",
        not_after="아니|아닙|아닌|아님", ending="입니다|이다"),
    "Portuguese": Language(
        "resposta|alternativa correta", "final|correta|certa", "é",
        "a opção|opção|a alternativa|alternativa|a letra|letra", "ou", "e", "talvez", "não é|não"),
    "Russian": Language("ответ", "", "—|–|это|будет", "вариант", "или|либо", "и", "возможно", "не", "неверн"),
    "Spanish": Language(
        "respuesta|opción correcta", "final|correcta", "es|sería",
        "la opción|opción|la", "o|ó", "y", "quizás|quizá|tal vez", "no es"),
    "Swahili": Language("jibu", "sahihi|la mwisho", "ni", "chaguo", "au|ama", "na", "labda", "sio|siyo|jibu si"),
    "Telugu": Language("సమాధానం|జవాబు", "", "", "ఎంపిక", "లేదా", "మరియు", "బహుశా", not_after="కాదు"),
    "Thai": Language("คำตอบ", "สุดท้าย|ที่ถูกต้อง", "คือ", "ตัวเลือก|ข้อ", "หรือ", "และ", "อาจจะ", "ไม่ใช่"),
}

MULTIPLES = {
    word: 10**power
    for power, words in {
        2: "百 백",
        3: "k thousand 千 천",
        4: "万 萬 만",
        5: "lakh লাখ লক্ষ लाख",
        6: "million millions millionen millón millones milione milioni milhão milhões млн миллион миллиона миллионов "
           "مليون ล้าน",
        8: "亿 億 억",
        9: "billion",
    }.items()
    for word in words.split()
}
"""Words that multiply the number before them."""
# fmt: on

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\ud7ff"
"""The ranges of scripts, such as Thai and Chinese, in which a word may touch its neighbours."""


def words(field: str) -> list[str]:
    """One field's words in every language, longest first."""
    found = {word for language in LANGUAGES.values() for word in getattr(language, field).split("|") if word}
    return sorted(found, key=lambda word: (-len(word), word))


def any_of(field: str) -> str:
    """A pattern for any of a field's words. In an alphabet, no letter may follow it."""
    spaced = [word for word in words(field) if word[-1].isalpha() and word[-1] < "\u0e00"]
    others = "".join(f"|{re.escape(word)}" for word in words(field) if word not in spaced)
    return rf"(?:(?:{'|'.join(map(re.escape, spaced))})(?![^\W\d_]){others})"
