"""The visible text of an HTML page, as paragraphs."""

import codecs
import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainloom import limits
from trainloom.text.decoding import read_head, read_text

SUFFIXES = (".html", ".htm", ".xhtml")
_HEAD_BYTES = 1 << 14
_OVERLONG_REFERENCE = re.compile(r"&#[0-9]{100,};?")  # `int` refuses very long numbers
_CHARSET = re.compile(
    r"""<(?:meta\b[^<>]{0,200}?charset|\?xml\b[^<>]{0,200}?encoding)\s*=\s*["']?([\w-]+)""", re.I
)
# Browsers read these labels as the supersets that such pages really use.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
}
_UNREAD_TAGS = re.compile(
    "title|script|style|noscript|template|nav|svg|iframe|select|button|textarea|rt|rp"
)
_UNREAD_ROLES = ("navigation", "banner", "contentinfo", "search")
_BLOCK_TAGS = re.compile(
    "p|div|br|hr|h[1-6]|li|[uod]l|d[td]|t[rdh]|table|caption|blockquote|pre|section|article|main"
    "|aside|header|footer|nav|address|figure|figcaption|details|summary|center|form|legend|body"
)


def unescape(text: str) -> str:
    return html.unescape(_OVERLONG_REFERENCE.sub("\ufffd", text))


def read_html(path: Path, encoding: str | None, encoding_flag: str) -> list[str]:
    from lxml import etree

    encoding = _declared_encoding(path) or encoding
    markup = read_text(path, encoding, encoding_flag, limits.MAX_DOCUMENT_BYTES)
    page: Any = _Page()  # lxml's stubs demand methods that are optional
    # A target gets events and no tree, so that unclosed tags can nest to any depth.
    parser = etree.HTMLParser(target=page, encoding="utf-8", huge_tree=True)
    parser.feed(markup.encode(errors="replace") + b"\n")
    parser.close()
    return list(page.paragraphs)


def _declared_encoding(path: Path) -> str | None:
    """The legacy encoding that the page names, if Python knows it."""
    if not (match := _CHARSET.search(read_head(path, _HEAD_BYTES))):
        return None
    try:
        name = codecs.lookup(match[1]).name
    except LookupError:
        return None
    return None if name.startswith("utf") else _SUPERSETS.get(name, name)


class _Page:
    """A parser target of lxml's."""

    def __init__(self) -> None:
        self.paragraphs: list[str] = []
        self.pieces: list[str] = []
        self.unread_depth = 0
        self.pre_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if _BLOCK_TAGS.fullmatch(tag) and not self.unread_depth:
            self.close()
        self.pre_depth += tag == "pre"
        if (
            self.unread_depth
            or _UNREAD_TAGS.fullmatch(tag)
            or attributes.get("role") in _UNREAD_ROLES
            or attributes.get("hidden", "until-found") != "until-found"
        ):
            self.unread_depth += 1

    def end(self, tag: str) -> None:
        self.pre_depth -= tag == "pre"
        if self.unread_depth:
            self.unread_depth -= 1
        elif _BLOCK_TAGS.fullmatch(tag):
            self.close()

    def data(self, text: str) -> None:
        if not self.unread_depth:
            self.pieces.append(text if self.pre_depth else text.replace("\n", " "))

    def close(self) -> None:
        """Ends the open paragraph."""
        lines = re.sub(r"[ \t\r\f]+", " ", "".join(self.pieces)).split("\n")
        self.paragraphs += filter(None, map(str.strip, lines))
        self.pieces.clear()
