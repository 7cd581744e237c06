"""The intact files that each target starts from. A function is named after its target."""

import datetime
import gzip
import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import docx
import numpy as np
import openpyxl
import soundfile

from tests import encoders, support
from tests.audio.annotated import eaf, grid, srt
from tests.shards import shar_cut, write_shar, write_tar
from tests.support import make
from trainloom.cli.main import main
from trainloom.engine.config.settings import to_yaml
from trainloom.recipes.configure import configure
from trainloom.recipes.registry import BUILT_IN

ARPA = (
    "\\data\\\nngram 1=4\nngram 2=2\nngram 3=1\n\n\\1-grams:\n-99\t<s>\t-0.3\n-1\t</s>\n"
    "-0.5\ta\t-0.2\n-0.7\tb\t-0.1\n\n\\2-grams:\n-0.2\t<s> a\t-0.1\n-0.3\ta b\n\n"
    "\\3-grams:\n-0.1\t<s> a b\n\n\\end\\\n"
)


def _corpora(root, files):
    """Each folder gets the recordings that its listings name. Being empty, they are not mutated."""
    folders = {Path(name).parts[0] for name in files}
    make(root, files | {f"{folder}/{name}.wav": b"" for folder in folders for name in "ab"})


def _json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tables(root):
    timed = (
        'file_name,start,end,text,speaker\na.wav,0.5,0:01.5,"one, two",ann\nb.wav,1,2,[noise],\n'
    )
    files = {
        "csv/metadata.csv": timed,
        "utf16/metadata.csv": timed.replace(",", ";").encode("utf-16"),
        "tsv/train.tsv": "path\tsentence\tstart_ms\tduration\tchannel\tsplit\na\tx\t10\t1,5\t0\t\n",
        "pipes/metadata.csv": "a|One 1.|One one.\nb|Two|Two\n",
        "piper/metadata.csv": "a|ann|one two\nb|bo|three\n",
        "bare/list.txt": "a.wav\t0.5\t1.5\tone two\nb.wav\t1\t2\tthree\n",
        "brain/train.csv": "ID,duration,wav,start,stop,spk_id,wrd\n1,1,$root/a.wav,0,16000,s,x\n",
        "paths/metadata.csv": "audio,transcript\na.wav,a.txt\n",
        "paths/a.txt": "one\n",
    }
    _corpora(root, files)


def manifests(root):
    row = {"audio_filepath": "a.wav", "text": "one", "offset": 0.5, "duration": 1, "speaker": 3}
    source = {"type": "file", "channels": [0, 1], "source": "a.wav"}
    recording = {"id": "a", "sources": [source], "duration": 9, "transforms": [{"name": "Volume"}]}
    supervision = {"recording_id": "a", "start": 0.5, "duration": 1, "channel": 0, "text": "one"}
    cut = {"type": "MonoCut", "start": 1, "duration": 2, "supervisions": [supervision]}
    cut["recording"] = recording
    spans = {"wav": {"file": "{data_root}/a.wav", "start": 0, "stop": 8000}, "words": "one"}
    files = {
        "nemo/metadata.jsonl": _json_lines(row, row | {"_skipme": 1}, row | {"channel": 1}),
        "hub/metadata.jsonl": _json_lines({"audio": {"path": "a.wav"}, "text": "x", "end": "0:01"}),
        "gzip/train.jsonl.gz": gzip.compress(_json_lines(row).encode(), mtime=0),
        "array/manifest.json": json.dumps({"data": [row, row]}, indent=1),
        "brain/train.json": json.dumps({"a": spans, "b": {"wav": "b.wav", "words": "x"}}, indent=1),
        "cuts/cuts.jsonl": _json_lines(cut, {"type": "MixedCut", "tracks": [{"cut": cut}]}),
        "lhotse/recordings.jsonl": _json_lines(recording),
        "lhotse/supervisions.jsonl": _json_lines(supervision, supervision | {"channel": [0, 1]}),
    }
    _corpora(root, files)


def _zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _without(saved, *parts):
    with zipfile.ZipFile(saved) as archive:
        names = [name for name in archive.namelist() if not any(part in name for part in parts)]
        return _zipped({name: archive.read(name) for name in names})


def workbooks(root):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["file", "text", "speaker", "start", "end"])
    sheet.append(["a.wav", "one", 3, datetime.time(0, 0, 1), datetime.timedelta(seconds=2)])
    sheet.append(["b.wav", "=A1", None, "#REF!", 4.5])
    sheet.merge_cells("C2:C3")
    book.save(saved := io.BytesIO())
    cell = '<table:table-cell office:value-type="string"{}><text:p>{}</text:p></table:table-cell>'
    spanned = ' table:number-rows-spanned="2" table:number-columns-repeated="1"'
    rows = "".join(
        f'<table:table-row table:number-rows-repeated="1">{cell.format("", name)}'
        f"{cell.format(attributes, text)}</table:table-row>"
        for name, attributes, text in (
            ("file", "", "text"),
            ("a", spanned, '<text:s text:c="2"/>x'),
        )
    )
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
    ods = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f'<x {spaces}><table:table table:name="clips">{rows}</table:table></x>',
    }
    xlsx = _without(saved, "theme", "docProps")
    _corpora(root, {"excel/metadata.xlsx": xlsx, "calc/metadata.ods": _zipped(ods)})


def shards(root):
    sample = {"a.wav": "RIFF", "a.txt": "one", "b.x.flac": "fLaC", "b.json": '{"text": "two"}'}
    write_tar(root / "plain/train-0.tar", sample)
    write_tar(root / "gzip/0.tar.gz", sample)
    write_shar(root / "shar", 0, [shar_cut("a", 2, (0, 1, "one"), (1, 1, "two"))], sample)


def kaldi(root):
    files = {
        "cut/wav.scp": "a a.wav\nb sox b.wav -t wav - |\nc b.ark:12\n",
        "cut/text": "u1 one <noise> two\nu2 !SIL three\nu3 four\n",
        "cut/segments": "u1 a 0.5 1.5\nu2 a 2 -1 B\nu3 b 0 1 0\n",
        "cut/utt2spk": "u1 ann\nu2 bo\n",
        "whole/wav.scp": "a a.wav\nb /elsewhere/b.wav\n",
        "whole/text": "a one\nb two\n",
    }
    _corpora(root, files)


def annotations(root):
    rows = [(1, 2, "one two"), (3, 4, "three")]
    tiers = {'ann|PARTICIPANT="Ann"': rows, 'notes|PARENT_REF="ann"': rows[:1]}
    region = {"id": "r", "value": {"start": 1, "end": 2, "text": ["one"]}, "type": "textarea"}
    label = {"id": "r", "value": {"start": 1, "end": 2, "labels": ["Ann"]}, "type": "labels"}
    task = {"id": 1, "data": {"audio": "a.wav"}, "annotations": [{"result": [region, label]}]}
    files = {
        "elan/a.eaf": eaf(tiers, ['MEDIA_URL="file:///old/a.wav" TIME_ORIGIN="0"']),
        "export/a.txt": "ann\tAnn\t00:00:01.000\t1.0\t00:00:02.000\t2.0\t00:00:01.000\t1.0\tone\n",
        "praat/a.TextGrid": grid({"ann": rows, "words": rows}),
        "srt/a.srt": srt(*rows),
        "vtt/a.vtt": "WEBVTT\n\nNOTE x\n\n1\n00:01.000 --> 00:02.000 line:0\n<v Ann>a &amp; b\n",
        "audacity/a.txt": "1.000000\t2.000000\tone\n\\\t100.0\t200.0\n3.000000\t4.000000\ttwo\n",
        "studio/export.json": json.dumps([task]),
    }
    _corpora(root, files)


def arpa(root):
    make(root, {"a.arpa": ARPA, "b.arpa.gz": gzip.compress(ARPA.encode(), mtime=0)})


def config(root):
    by_hand = "preset: tiny\nsteps: &n 5\noptim: {lr: 1e-3, lr-by-module: {head: 1}}\nseed: *n\n"
    whole = {f"{name}.yaml": to_yaml(configure(name, {}, None, None)) for name in BUILT_IN}
    make(root, whole | {"short/asr.yaml": by_hand, "short/bert.yaml": 'budget: "1h30m"\n'})


def _trained(recipe, folder):
    (folder / "data").mkdir()
    if recipe == "pi0":
        assert main(["record", "blocks", "--out", str(folder / "data"), "--episodes", "2"]) == 0
    elif recipe == "bert":
        support.make_prose(folder / "data")
    elif recipe in encoders.MAKERS:
        encoders.MAKERS[recipe](folder / "data")
    else:
        support.make_voices(folder / "data", 12)
    return support.train(recipe, folder / "data", folder / "run", 2, "--log.every-steps", 1)


def models(root):
    for recipe in BUILT_IN:
        with tempfile.TemporaryDirectory() as folder:
            model = _trained(recipe, Path(folder)) / "model"
            shutil.copytree(model, root / recipe, ignore=shutil.ignore_patterns("*.md"))


def runs(root):
    unread = shutil.ignore_patterns("model", "samples", "assets", "*.html", ".*")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_trained("asr", Path(folder)), root / "run", ignore=unread)
    make(root, {"run/skipped.jsonl": _json_lines({"where": "a.csv:2", "why": "it is silent."})})


def documents(root):
    word = docx.Document()
    word.add_paragraph("One. ").add_run("Two\tthree.\nFour.")
    word.add_table(1, 1).cell(0, 0).text = "Five."
    for key, link in list(word.part.rels.items()):  # the styles and themes are large, and not read
        if not link.reltype.endswith("/settings"):
            del word.part.rels[key]
    word.part.package.rels.pop("rId2")  # the thumbnail
    word.save(saved := io.BytesIO())
    files = {
        "a.docx": saved.getvalue(),
        "a.html": '<!DOCTYPE html><meta charset="utf-8"><title>T</title><nav>x</nav><main><p>One '
        "&amp; <b>two</b>.<br>Three<pre>a\nb</pre><table><td hidden>c</table><script>x</script>",
        "a.csv": 'id,text\n1,"One, two.\nThree."\n2,Four\n',
        "a.tsv": "text\tlabel\nOne.\t1\nTwo.\t0\n",
        "a.json": json.dumps([{"text": "One."}, "Two."]),
        "a.jsonl": _json_lines({"text": "One &#33;", "revid": 1, "url": "", "title": "T"}),
        "a.txt": "One. Two.\nThree.\n\nFour.\n",
        "b.txt.gz": gzip.compress(b"One.\n", mtime=0),
        "wiki_00": '<doc id="1" title="T">\nT\nOne &#33;\n</doc>\n',
    }
    make(root, files)


def labelled(root):
    spans = [[0, 3, "PER"], {"start": 7, "end": 11, "label": "LOC", "text": "Oslo"}]
    files = {
        "classify.csv": 'id,text,labels\n1,"One, two.",a|b\n2,Three,"[\'a\']"\n',
        "classify.tsv": "One.\ta\nTwo.\ta\nThree.\tb\n",
        "classify.jsonl": _json_lines({"text": "One.", "label": [1, "a"]}),
        "tag.conllu": "# a = b\n"
        + "".join(f"{n}\tw\t_\tX" + "\t_" * 6 + "\n" for n in ("1-2", 1, 2)),
        "tag.txt": "-DOCSTART- O\n\nAnn B-PER\n# O\n",
        "tag.jsonl": _json_lines({"text": "Ann in Oslo.", "spans": spans}),
        "tag.json": json.dumps([{"tokens": ["Ann", "."], "tags": ["B-PER", "O"]}]),
        "embed.csv": "en,fr\na cat,une chatte\na dog,un chien\n",
        "embed.jsonl": _json_lines({"query": "a", "pos": ["b", "c"], "neg": ["d"]}),
    }
    make(root, files)


def audio(root):
    def encoded(container, subtype=None, seconds=0.02):
        samples = np.sin(np.arange(8000 * seconds))[:, None] * [0.3, 0.2]
        soundfile.write(buffer := io.BytesIO(), samples, 8000, subtype, format=container)
        return buffer.getvalue()

    files = {
        "a.wav": encoded("WAV") * 2,
        "b.wav": encoded("RF64", "FLOAT"),
        "a.aiff": encoded("AIFF") * 2,
        "b.aiff": encoded("AIFF", "FLOAT"),
        "a.flac": encoded("FLAC") * 2,
        "a.ogg": encoded("OGG", "VORBIS"),
        "a.opus": encoded("OGG", "OPUS", 0.1) * 2,
        "a.mp3": b"ID3\4\0\0\0\0\0\4abcd" + encoded("MP3", None, 0.3) * 2,
    }
    make(root, files)
