"""Splitting text into the terms that lexical search matches."""

import re
import unicodedata
from typing import Final

# Scripts that are written without spaces (and Hangul, whose words carry their particles) are
# matched by pairs of characters. A single Han character is often a word too.
_HAN: Final = "\u3400-\u9fff\U00020000-\U0003134f"
_UNSPACED: Final = f"{_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\uac00-\ud7a3"
_RUN: Final = f"[{_UNSPACED}]+"
# `\w` leaves out the vowel signs of Indic scripts.
_WORD: Final = re.compile(r"[\w\u0900-\u0963\u0966-\u0dff]+")
_ACCENT: Final = "[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]"
_JOINT: Final = re.compile(r"_+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORDS: Final = frozenset(
    re.findall(
        r"\w+",
        """a about again all also am an and any are as at be because been being but by can could
        d did didn do does doesn don for from had has have he her here him his how i if in into is
        isn it its just ll m me more much my no not now of ok okay on or our out please re s she
        should so some such t than thank thanks that the their them then there these they this
        those to too up us ve very was we were what when where which while who why will with would
        yes you your 的 了 是 在 我 你 他 她 它 们 这 那 有 和 不 也 就 都 吗 呢 吧 个 一""",
    )
)


def terms(text: str) -> list[str]:
    """Without case, accents, English endings and stop words. `getUserId` also gives its parts."""
    import Stemmer

    found: list[str] = []
    if not text.isascii():
        text = re.sub(_ACCENT, "", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", text)
        for run in re.findall(_RUN, text):
            found += (run[start : start + 2] for start in range(len(run) - 1))
            found += re.findall(f"[{_HAN}]", run) if len(run) > 1 else run
        text = re.sub(_RUN, " ", text)
    for word in _WORD.findall(text):
        folded = word.casefold()
        if ("_" in word or word[1:] != folded[1:]) and len(parts := _JOINT.split(word)) > 1:
            found += (part.casefold() for part in parts if part)
            folded = folded.replace("_", "")
        found.append(folded)
    # A stemmer cannot be shared between threads, and costs next to nothing without its cache.
    stemmer = Stemmer.Stemmer("english", 0)
    stems: list[str] = stemmer.stemWords([w for w in found if w and w not in _STOP_WORDS])
    return stems
