"""KsponSpeech and AI Hub's other Korean sets: their transcript markup, and `.trn` scripts."""

import contextlib
import os
import re
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import Clip, Rows, numbered_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped

_HANGUL = re.compile(r"[가-힣]")
_DUAL = re.compile(r"\(([^()]*)\)\s?/\s?\(([^()]*)\)|\(([^()]*)\)\(([^()]*)\)")
_NOISE_TAG = re.compile(r"(?<![A-Za-z])[blonu]/")


def as_hangul(text: str) -> str:
    """A few syllables in CP949 can be valid UTF-8 too, which then has no Hangul."""
    with contextlib.suppress(UnicodeError):
        if not _HANGUL.search(text) and _HANGUL.search(korean := text.encode().decode("cp949")):
            return korean if len(text) <= 12 else text
    return text


def has_markup(text: str) -> bool:
    return bool(_HANGUL.search(text) and (_DUAL.search(text) or _NOISE_TAG.search(text)))


def without_markup(text: str, config: CorpusConfig) -> str:
    """Keeps one side of each dual transcript, and the words that disfluency marks follow."""
    text = _DUAL.sub(r"\1\3" if config.dual == "spelling" else r"\2\4", text)
    return " ".join(re.sub(r"[/+*]", "", _NOISE_TAG.sub(" ", text)).split())


def read_script(listing: Path, config: CorpusConfig) -> Rows:
    beside_audio = "script" not in listing.absolute().parent.name.lower()
    find = AudioFinder(
        listing, listing.parent if beside_audio else listing.absolute().parent.parent
    )
    for row, line in numbered_lines(listing, config):
        name, separator, text = (part.strip() for part in line.partition("::"))
        if not separator:
            yield Skipped(row, "not a KsponSpeech line. Write it as: path :: text")
            continue
        # Evaluation paths start with a folder that the archive does not always make.
        forms = (find(form) for form in (name, name.partition("/")[2], f"KsponSpeech_eval/{name}"))
        path = next(filter(os.path.isfile, forms), None) or find(name)
        yield Clip(path, without_markup(text, config), row)
