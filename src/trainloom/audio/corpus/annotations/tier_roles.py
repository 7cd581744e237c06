"""What a tier holds, judged by the names that ELAN, FLEx, Toolbox and aligners give to tiers."""

import enum
import re

from trainloom.audio.corpus.annotations.document import Tier


class Role(enum.IntEnum):
    """In order of preference as the transcript."""

    TRANSCRIPT = enum.auto()
    UTTERANCE = enum.auto()
    UNKNOWN = enum.auto()  # such as a speaker's name
    WORDS = enum.auto()
    OTHER = enum.auto()  # never taken unasked


_LANGUAGES = (
    "english|eng|en|spanish|español|espanol|castellano|spa|es|french|français|francais|fra|fr"
    "|portuguese|português|portugues|pt|russian|русский|rus|ru|german|deutsch|indonesian|chinese"
    "|mandarin|zh|hindi|arabic|swahili|pisin|bislama"
)
# The first pattern that matches a word of the name decides.
_ROLE_WORDS = [
    (role, re.compile(pattern))
    for role, pattern in (
        (
            Role.OTHER,
            r"transl(?!it)\w*|tradu\w*|übersetz\w*|vertaling|перевод\w*|terjemahan|翻译|翻訳|번역|free"
            r"|ft[a-z]?|tl|lit|literal|glos\w*|глосс\w*|gls?|g[enr]|notes?|notas?|nt|com+ent\w*"
            r"|komment\w*|коммент\w*|remarks?|ref|reference|id|segnum|title|morph\w*|mb|pos|ps|msa"
            r"|lemmas?|phon(es?|em\w*|etic\w*|s)?|ph|ipa|mau|kan|syll\w*|tones?|tobi|pitch|prosody"
            r"|gest\w*|gaze|noises?|events?|sounds?|silences|vad|topics?|codes?|lang|language"
            r"|translit\w*|emotions?|sentiment|confidence",
        ),
        (Role.WORDS, r"words?|wd|tokens?|mots?|palabras?|wörter|слова"),
        (Role.TRANSCRIPT, r"trans[ck]ri\w*|транскри\w*|tx|trs|ort|ortho\w*|ortogr\w*"),
        (
            Role.UTTERANCE,
            r"texte?|texto|текст|txt|utt|utterances?|sentences?|phrases?|speech|ipus?",
        ),
        (Role.OTHER, _LANGUAGES),
    )
]
_UNNAMED = re.compile(r"(?i)(default|tier|main|annotations?|intervals?|segments?|labels?)?[\W\d_]*")
_LANGUAGE_TAG = re.compile(rf"(?i)([a-z]{{2,3}}|{_LANGUAGES})([-_.]\w+)*")
_INITIALS = re.compile(r"(?<![^\W_])(?!TX|FT|EN|ID)[A-Z]{2}(?![^\W_])")
_IDENTIFIER = re.compile(r"\S*\d\S*")


def role_named(name: str) -> Role:
    words = _words(_INITIALS.sub("", name.partition("@")[0]))
    roles = (role for role, pattern in _ROLE_WORDS if any(map(pattern.fullmatch, words)))
    return next(roles, Role.UNKNOWN)


def role_of(tier: Tier) -> Role:
    """By its name, else by its type. A tier of reference numbers may be called anything."""
    if tier.is_file and _LANGUAGE_TAG.fullmatch(tier.name):  # it may well be the one spoken
        return Role.TRANSCRIPT if tier.name.endswith("-orig") else Role.UNKNOWN
    name = re.sub(rf"(?<![^\W_]){re.escape(tier.participant)}(?![^\W_])", "", tier.name)
    role = role_named(name)
    if role == Role.UNKNOWN:
        role = role_named(tier.type)
    if Role.TRANSCRIPT < role < Role.WORDS and (segments := tier.segments):
        texts = {clip.text for clip in segments}
        if len(texts) == len(segments) > 1 and all(map(_IDENTIFIER.fullmatch, texts)):
            return Role.OTHER
    return role


def speaker_named(tier: Tier, among_several: bool) -> str:
    """The participant, or the name in "tx@Ana", "Ana - words" or "Ana"."""
    if speaker := tier.participant or tier.name.partition("@")[2]:
        return speaker
    if role_named(tier.name) == Role.UNKNOWN:
        return "" if _UNNAMED.fullmatch(tier.name) and not among_several else tier.name
    if not among_several and " - " not in tier.name:
        return ""
    parts = re.split(r"([\W_]+)", tier.name)
    return "".join(part for part in parts if role_named(part) == Role.UNKNOWN).strip(" -_.:()")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
