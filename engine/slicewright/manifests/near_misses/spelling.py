"""Tells whether a word is a misspelling of another."""

from collections.abc import Collection
from functools import lru_cache
from unicodedata import normalize

_SEPARATORS = str.maketrans("", "", "-_. ")


def meant_by(word: str, choices: Collection[str]) -> str | None:
    """Return the choice that the word is a misspelling of, if any. A longer choice allows more slips."""
    written, letters = plain(word), _letters(word)
    # A slip changes the set of letters by at most two, which rules out most choices at once.
    near = [each for each in choices if len(letters ^ _letters(each)) <= 4]
    for slips, shortest in ((0, 0), (1, 4), (2, 12)) if near else ():
        for choice in near:
            if len(wanted := plain(choice)) >= shortest and is_within(written, wanted, slips):
                return choice
    return None


@lru_cache(maxsize=4096)
def _letters(word: str) -> frozenset[str]:
    return frozenset(plain(word))


@lru_cache(maxsize=4096)
def plain(word: str) -> str:
    return normalize("NFKC", word).casefold().translate(_SEPARATORS)


def is_within(a: str, b: str, slips: int) -> bool:
    """Whether the words differ by at most so many letters that are added, dropped, changed or swapped."""
    if abs(len(a) - len(b)) > slips or not slips or a == b:
        return a == b
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return any(is_within(x, y, slips - 1) for x, y in rests)
