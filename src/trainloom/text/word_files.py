"""The text of a Word document, as paragraphs."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainloom import limits
from trainloom.errors import TrainloomError
from trainloom.storage import watch

_NOTES = ("/footnotes", "/endnotes")
# Tracked deletions, phonetic guides, and the second copy of a text box for older readers.
_UNREAD = ("{*}del", "{*}moveFrom", "{*}rt", "{*}Fallback")
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MAX_STYLE_DEPTH = 20  # styles may be based on each other in a loop


def read_docx(path: Path) -> list[str] | None:
    """The body with its tables and text boxes, then the notes. None if it is not a .docx."""
    import docx
    from docx.oxml.parser import parse_xml

    watch.file(path)
    try:
        _check_limits(path)
        document = docx.Document(str(path))
        hidden_styles = _hidden_styles(document.styles.element)
        notes = [
            parse_xml(link.target_part.blob)
            for link in document.part.rels.values()
            if link.reltype.endswith(_NOTES)
        ]
    except TrainloomError:
        raise
    except Exception:  # zipfile, zlib, lxml and python-docx each raise their own
        return None
    roots = document.element, *notes
    return [line for root in roots for line in _paragraphs(root, hidden_styles)]


def _check_limits(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        xml_members = [member for member in members if member.filename.endswith((".xml", ".rels"))]
        for what, counted, max_bytes in (
            ("its unzipped size", members, limits.MAX_UNZIPPED_BYTES),
            ("its XML", xml_members, limits.MAX_DOCUMENT_BYTES),
        ):
            if sum(member.file_size for member in counted) > max_bytes:
                limit = f"{max_bytes // limits.MIB:,} MiB"
                raise limits.exceeded(path, what, limit, "Save it as plain text")
        for member in xml_members:
            if b"<!ENTITY" in archive.read(member).replace(b"\0", b""):
                raise limits.exceeded(
                    path, "the number of XML entities", "0", "Save it again with Word"
                )


def _value(element: Any, path: str) -> str | None:
    """The w:val of the property at `path`. A switch without one is on."""
    child = element.find(path)
    return None if child is None else str(child.get(f"{_W}val", "true"))


def _vanishes(element: Any) -> bool | None:
    """Whether a run or a style sets hidden text. None if it inherits that."""
    value = _value(element, "{*}rPr/{*}vanish")
    return None if value is None else value not in ("0", "false", "off")


def _hidden_styles(root: Any) -> set[str]:
    styles = {style.get(f"{_W}styleId", ""): style for style in root.iter("{*}style")}
    hidden = {name: _vanishes(style) for name, style in styles.items()}
    bases = {name: _value(style, "{*}basedOn") for name, style in styles.items()}
    for _ in range(_MAX_STYLE_DEPTH):
        hidden = {
            name: hidden.get(bases[name]) if on is None else on for name, on in hidden.items()
        }
    return {name for name, on in hidden.items() if on}


def _is_hidden(run: Any, hidden_styles: set[str], in_hidden_paragraph: bool) -> bool:
    if (vanishes := _vanishes(run)) is not None:
        return vanishes
    # As with italics, a character style toggles what the paragraph's style sets.
    return (_value(run, "{*}rPr/{*}rStyle") in hidden_styles) != in_hidden_paragraph


def _paragraphs(root: Any, hidden_styles: set[str]) -> Iterator[str]:
    """python-docx's own `paragraphs` leave out tables, content controls and tracked insertions."""
    for element in list(root.iter(*_UNREAD)):
        element.clear()
    for paragraph in root.iter("{*}p"):
        has_hidden_style = _value(paragraph, "{*}pPr/{*}pStyle") in hidden_styles
        runs = (
            run
            for run in paragraph.iter("{*}r")
            if next(run.iterancestors("{*}p")) is paragraph
            if not _is_hidden(run, hidden_styles, has_hidden_style)
        )
        lines = "".join(run.text or "" for run in runs).split("\n")
        yield from filter(None, map(str.strip, lines))
