"""Small annotation files. A tier is a list of (start, end, text), in seconds."""

from tests.support import read_corpus


def eaf(tiers, links=()):
    """A tier's name may be followed by more attributes, after a bar."""
    times = {time for rows in tiers.values() for row in rows for time in row[:2]}
    slots = (f'<TIME_SLOT TIME_SLOT_ID="t{t}" TIME_VALUE="{t * 1000:.0f}"/>' for t in sorted(times))
    lines = ["<ANNOTATION_DOCUMENT><HEADER>", *(f"<MEDIA_DESCRIPTOR {link}/>" for link in links)]
    lines += ["</HEADER><TIME_ORDER>", *slots, "</TIME_ORDER>"]
    for key, rows in tiers.items():
        name, _, attributes = key.partition("|")
        lines.append(f'<TIER TIER_ID="{name}" {attributes}>')
        lines += [
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{number}" '
            f'TIME_SLOT_REF1="t{start}" TIME_SLOT_REF2="t{end}">'
            f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
            for number, (start, end, text) in enumerate(rows, len(lines))
        ]
        lines.append("</TIER>")
    return "\n".join([*lines, "</ANNOTATION_DOCUMENT>"])


def grid(tiers):
    values = ['File type = "ooTextFile"', 'Object class = "TextGrid"', 0, 9, "<exists>", len(tiers)]
    for name, rows in tiers.items():
        values += ['"IntervalTier"', f'"{name}"', 0, 9, len(rows)]
        values += [value for start, end, text in rows for value in (start, end, f'"{text}"')]
    return "\n".join(map(str, values))


def srt(*rows):
    return "".join(
        f"{number}\n00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n\n"
        for number, (start, end, text) in enumerate(rows, 1)
    )


def segments(path, purpose="train", **config):
    clips, skipped = read_corpus(path, purpose, **config)
    assert not skipped
    return [(clip.start, clip.seconds, clip.text, clip.speaker) for clip in clips]
