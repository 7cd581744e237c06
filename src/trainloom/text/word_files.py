"""The text of a Word document, as paragraphs."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainloom import limits
from trainloom.errors import TrainloomError

_NOTES = ("/footnotes", "/endnotes")
# Tracked deletions, phonetic guides, and the second copy of a text box for older readers.
_UNREAD = ("{*}del", "{*}moveFrom", "{*}rt", "{*}Fallback")


def read_docx(path: Path) -> list[str] | None:
    """The body with its tables and text boxes, then the notes. None if it is not a .docx."""
    import docx
    from docx.oxml.parser import parse_xml

    try:
        _check_limits(path)
        document = docx.Document(str(path))
        notes = [
            parse_xml(link.target_part.blob)
            for link in document.part.rels.values()
            if link.reltype.endswith(_NOTES)
        ]
    except TrainloomError:
        raise
    except Exception:  # zipfile, zlib, lxml and python-docx each raise their own
        return None
    return [line for root in (document.element, *notes) for line in _paragraphs(root)]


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


def _paragraphs(root: Any) -> Iterator[str]:
    """python-docx's own `paragraphs` leave out tables, content controls and tracked insertions."""
    for element in list(root.iter(*_UNREAD)):
        element.clear()
    for paragraph in root.iter("{*}p"):
        runs = (
            run for run in paragraph.iter("{*}r") if next(run.iterancestors("{*}p")) is paragraph
        )
        lines = "".join(run.text or "" for run in runs).split("\n")
        yield from filter(None, map(str.strip, lines))
