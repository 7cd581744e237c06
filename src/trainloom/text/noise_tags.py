"""Tags in transcripts that stand for no spoken word, such as [noise], <unk> and !SIL."""

import re
from typing import NamedTuple

_PUNCTUATION = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_REACTION = r"laugh\w*|applau\w+|cough\w*|sigh(s|ing)?|chuckl\w+|inaudible|unintelligible"
_SOUND = (
    rf"{_REACTION}|noises?|disfluency|hesitation|filler|breath(s|es|ing)?|(lip)?smack|music"
    r"|silence|sil|pause|unk|spn|nsn|unclear|indistinct|crosstalk|overlap|foreign|static|throat"
    r"|sneez\w+|sniff\w*|click|beep|(no|non) ?speech|blank audio"
)
_EVENT = re.compile(rf"\b({_SOUND})\b", re.IGNORECASE)
# Parentheses also hold spoken asides, such as (foreign policy), so the whole must name a sound.
_SOUND_IN_PARENTHESES = rf"\((?i:(background[ _-])?({_SOUND})( playing)?)\)"
_PARENTHESISED = re.compile(r"\([^()]{1,40}\)")
_CANDIDATE = re.compile(
    r" ?(?P<tag>\[[^\[\]]{1,40}\]|\{[^{}]{1,40}\}|(?<!<)<[^<>\s][^<>]{0,39}>(?!>)"
    rf"|{_SOUND_IN_PARENTHESES}|\+\+\w{{1,40}}\+\+|(?<!\S)(!SIL|%HESITATION)\b)"
)


class Untagged(NamedTuple):
    text: str
    tags: list[str]  # removed
    bracketed: list[str]  # left in the text, since they may be spoken


def remove_noise_tags(text: str) -> Untagged:
    """Removes the tags. GigaSpeech's <COMMA> and its like become the marks that they name."""
    tags: list[str] = []
    bracketed: list[str] = []

    def replacement(match: re.Match[str]) -> str:
        if not _is_tag(tag := match["tag"], text):
            bracketed.append(tag)
            return match[0]
        tags.append(tag)
        word_follows = text[match.end() : match.end() + 1].isalnum()
        return _PUNCTUATION.get(tag[1:-1], "") + (" " if word_follows else "")

    untagged = _CANDIDATE.sub(replacement, text)
    bracketed += _PARENTHESISED.findall(untagged)
    return Untagged(untagged.strip() if tags else text, tags, bracketed)


def _is_tag(candidate: str, text: str) -> bool:
    if candidate[0] not in "[{<" or re.fullmatch(r"</?[A-Za-z][\w:-]*/?>", candidate, re.ASCII):
        return True
    name = candidate[1:-1]
    if re.fullmatch(r"(?i)laughter-\w+", name):  # Switchboard: a word spoken while laughing
        return False
    words = re.sub(r"[_-]", " ", name)
    if _EVENT.search(words) and len(words.split()) <= 3:
        return True
    # In any language, a word in capitals amid lower-case text, or one with an underscore.
    is_word = re.fullmatch(r"[^\W\d]{3,}", name) is not None
    return is_word and ("_" in name or (name.isupper() and not text.isupper()))
