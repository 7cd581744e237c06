"""Labelled texts, tagged words and pairs, as people save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import make
from trainloom import TrainloomError, override
from trainloom.engine.reporter import Reporter
from trainloom.recipes.registry import BUILT_IN
from trainloom.recipes.tag.recipe import words_of
from trainloom.text.table import to_csv

LABELLED = [("Good, very good", "yes"), ('He said "no"', "no"), ("خوب است", "yes"), ("Bad", "no")]


def read(recipe, path, purpose="train", **corpus):
    spec = BUILT_IN[recipe]
    config = override(spec.default_preset(), {f"corpus.{key}": x for key, x in corpus.items()})
    return spec.recipe_class().read(config, path, purpose, Reporter())


def read_file(recipe, tmp_path, name, content, **corpus):
    return read(recipe, make(tmp_path, {name: content}) / name, **corpus)


def labelled(rows):
    return [(row.texts[0], "|".join(row.labels)) for row in rows.rows]


def tagged(rows):
    return [" ".join(map("/".join, zip(words_of(x), x.labels, strict=True))) for x in rows.rows]


def lines(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", to_csv([("Text", "Label"), *LABELLED])),
        (
            "a.csv",
            to_csv(
                [
                    ("My reviews",),
                    (),
                    ("id", "Category", "Review"),
                    *((1, y, x) for x, y in LABELLED),
                ]
            ),
        ),
        (
            "a.csv",
            lines([("text", "label"), *LABELLED], ";").replace("\n", "\r\n").encode("utf-16"),
        ),
        ("a.tsv", lines(LABELLED)),
        ("a.txt", lines((y, x) for x, y in LABELLED)),
        ("a.tsv", lines([("متن", "برچسب"), *LABELLED])),
        (
            "a.tsv",
            lines([("text", "mood", ""), *LABELLED[:2], ("text", "mood", ""), *LABELLED[2:]]),
        ),
        ("a.jsonl", "\n".join(json.dumps({"text": x, "label": y}) for x, y in LABELLED)),
        ("a.json", json.dumps([{"sentence": x, "labels": [y]} for x, y in LABELLED])),
    ],
)
def test_tables_of_labels(name, content, tmp_path):
    rows = read_file("classify", tmp_path, name, content)
    assert (labelled(rows), rows.skipped) == (LABELLED, [])


def test_a_workbook(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [("text", "label"), ("one", 1), ("two\nlines", 2.0)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert labelled(read("classify", tmp_path / "a.xlsx")) == [("one", "1"), ("two\nlines", "2")]


def test_numbered_labels_get_the_names_in_their_parquet_file(tmp_path):
    names = {"names": ["O", "B-PER"], "_type": "ClassLabel"}
    info = {"info": {"features": {"label": names, "ner_tags": {"feature": names}}}}
    columns = {
        "text": ["a", "b"],
        "label": [1, -1],
        "tokens": [["a"], ["b"]],
        "ner_tags": [[1], [0]],
    }
    pq.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps(info)}), tmp_path / "a.parquet"
    )
    assert labelled(read("classify", tmp_path)) == [("a", "B-PER")]
    assert tagged(read("tag", tmp_path)) == ["a/B-PER", "b/O"]


@given(st.lists(st.text('ab ,;"\n\tж', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_any_text_survives_a_table(tmp_path_factory, texts):
    rows = [(text, "x") for text in texts]
    content = to_csv([("text", "label"), *rows])
    assert labelled(read_file("classify", tmp_path_factory.mktemp("t"), "a.csv", content)) == rows


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("text,label\nx,a|b\ny,b; c\n", ["a|b", "b|c"]),
        ('text,label\nx,"a, b"\ny,b\n', ["a|b", "b"]),
        ('text,label\nx,"arts, crafts"\ny,b\n', ["arts, crafts", "b"]),
        ('text,tags\nx,"a, b"\ny,[]\n', ["a|b", ""]),
        ("text,label\nx,\"['b', 'a']\"\ny,1.0\n", ["a|b", "1"]),
        ("id,text,rude,spam\n7,x,1,1\n8,y,0,0\n", ["rude|spam", ""]),
        ("text,topic,spam\nx,1.0,\ny,,True\n", ["topic", "spam"]),
        ("text,label\nx,['b' 'a c']\ny,[3 10]\n", ["a c|b", "10|3"]),
        ('text,labels\nx,"[0, 1, 1]"\ny,[1 0 0]\n', ["1|2", "0"]),
        (
            "what is it\tquestion\nit is\tanswer\nwho\tquestion\n",
            ["question", "answer", "question"],
        ),
    ],
)
def test_several_labels(content, labels, tmp_path):
    assert [x for _, x in labelled(read_file("classify", tmp_path, "a.csv", content))] == labels


def test_bad_rows_are_named(tmp_path):
    rows = read_file("classify", tmp_path, "a.csv", "text,label\nx,a\nwell, yes,b\n,a\nz,\n")
    why = {skipped.where[-1]: skipped.why for skipped in rows.skipped}
    assert (len(rows), "3 cells" in why["3"], "no text" in why["4"], "no label" in why["5"]) == (
        1,
        True,
        True,
        True,
    )


def test_unclear_columns_are_refused_until_named(tmp_path):
    content = "a,b,c\nsome words,x,y\n"
    with pytest.raises(TrainloomError, match="label-column"):
        read_file("classify", tmp_path, "a.csv", content)
    rows = read_file("classify", tmp_path, "a.csv", content, text_column="A", label_column="3")
    assert labelled(rows) == [("some words", "y")]


def test_a_folder_for_each_label(tmp_path):
    files = {"train/development/1.txt": "a\nb\n", "train/sport/1.txt": "c", "test/sport/1.txt": "d"}
    make(
        tmp_path, files | {"train/sport/2.txt": " ", "train/sport/3.jpg": "", "README.md": "hello"}
    )
    rows = read("classify", tmp_path)
    assert labelled(rows) == [("a\nb", "development"), ("c", "sport")]
    assert [skipped.where[-5:] for skipped in rows.skipped] == ["2.txt", "3.jpg"]
    assert labelled(read("classify", tmp_path, "test")) == [("d", "sport")]
    assert labelled(read("classify", tmp_path / "train")) == labelled(rows)


def test_folders_below_a_label_are_its_splits_or_part_of_it(tmp_path):
    make(tmp_path, {"a/x/train/1.txt": "1", "a/x/test/2.txt": "2", "a/y/train/3.txt": "3"})
    make(tmp_path, {"b/x/2020/1.txt": "1", "b/y/2020/3.txt": "3"})
    make(tmp_path, {"c/train/x/1.txt": "1", "c/train/y/3.txt": "3", "c/test/urls.txt": "4"})
    for folder in "abc":
        assert labelled(read("classify", tmp_path / folder)) == [("1", "x"), ("3", "y")]


def test_check_names_imbalance_conflicts_leaks_and_truncation(cli, tmp_path):
    rows = [(f"text {n}", "a") for n in range(8)] + [("Text 1!", "b"), ("long " * 99, "A")]
    files = {"train.csv": rows, "test.csv": [("text 2", "a"), ("new", "b")]}
    make(tmp_path, {name: to_csv([("text", "label"), *x]) for name, x in files.items()})
    found = json.loads(cli("check", "classify", tmp_path, "--preset", "tiny", "--json")[0])
    assert (found["usable"], found["labels"], found["imbalance"]) == (
        10,
        {"a": 8, "b": 1, "A": 1},
        8,
    )
    places = {
        key: [x["where"].rpartition("/")[2] for x in found[key]]
        for key in ("conflicts", "leaks", "truncated")
    }
    assert places == {
        "conflicts": ["train.csv:10"],
        "leaks": ["test.csv:2"],
        "truncated": ["train.csv:11"],
    }
    assert "a and A" in cli("check", "classify", tmp_path, "--preset", "tiny")[0]


def conllu(*rows):
    return lines((id_, word, "_", tag, tag.lower(), *"_____") for id_, word, tag in rows)


def test_conllu_with_multiword_tokens_and_empty_nodes(tmp_path):
    first = conllu(
        ("1-2", "del", "_"),
        ("1", "de", "ADP"),
        ("2", "el", "DET"),
        ("2.1", "es", "AUX"),
        ("3", "10 000", "NUM"),
    )
    second = conllu(("1", "#", "SYM"), ("2", "_", "PUNCT"))
    content = f"# newdoc\n# text = del\t10 000\n{first}{second}\n{conllu(('1', 'a', '_'))}"
    rows = read_file("tag", tmp_path, "a.conllu", content)
    assert tagged(rows) == ["de/ADP el/DET 10 000/NUM", "#/SYM _/PUNCT"]
    assert [skipped.where[-3:] for skipped in rows.skipped] == [":11"]
    assert tagged(read("tag", tmp_path, tag_column="xpos"))[1] == "#/sym _/punct"


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- O\n\nAnn NNP B-PER\n# # O\n\n\n# # O\n1 CD O",
        "word\ttag\nAnn\tB-PER\r\n#\tO\r\n \r\n#\tO\r\n1\tO\r\n",
        "# id = 1\n1\tAnn\tB-PER\n2\t#\tO\n\n# id = 2\n1\t#\tO\n2\t1\tO\n",
        "1\tAnn\tB-PER\t-\tmira\n2\t#\tO\t-\t-\n\n1\t#\tO\t-\t-\n2\t1\tO\t-\t-\n",
        "sentence_id\twords\tlabels\n0\tAnn\tB-PER\n0\t#\tO\n1\t#\tO\n1\t1\tO\n",
        "B-PER\tAnn\nO\t#\n\nO\t#\nO\t1\n",
    ],
)
def test_conll(content, tmp_path):
    rows = read_file("tag", tmp_path, "a.txt", content)
    assert (tagged(rows), rows.skipped) == (["Ann/B-PER #/O", "#/O 1/O"], [])


def test_spans(tmp_path):
    text = "😀 Ann Lee's in 北京."
    good = [[2.0, 9, "PER"], {"start": "15", "end": 17, "label": "LOC", "text": "北京"}]
    bad = [
        [[2, 9, "A"], [6, 11, "B"]],
        [[2, 99, "A"]],
        [{"start": 3, "end": 6, "label": "A", "text": "Ann"}],
        ["A"],
    ]
    records = [{"text": text, "spans": spans} for spans in (good, [[3, 4, "X"]], None, *bad)]
    records[1] = {"text": text, "spans": [], "label": records[1]["spans"]}
    rows = read_file("tag", tmp_path, "a.jsonl", "\n".join(map(json.dumps, records)))
    assert tagged(rows)[0] == "😀/O Ann/B-PER Lee/I-PER '/O s/O in/O 北/B-LOC 京/I-LOC ./O"
    assert [set(row.labels) for row in rows.rows[1:]] == [{"O", "B-X"}, {"O"}]
    for skipped, cause in zip(
        rows.skipped, ("overlaps", "none of", "UTF-16", "lacks"), strict=True
    ):
        assert cause in skipped.why


@pytest.mark.parametrize(
    ("name", "content", "negatives"),
    [
        ("a.tsv", "a cat\tune chatte\na dog\tun chien\n", ()),
        ("a.csv", "en,fr\na cat,une chatte\na dog,un chien\n", ()),
        ("a.csv", "id,answer,query,negative_1\n1,une chatte,a cat,x\n2,un chien,a dog,\n", ("x",)),
        (
            "a.jsonl",
            '{"query": "a cat", "pos": ["une chatte"], "neg": ["x", "y"]}\n'
            '{"query": "a dog", "pos": "un chien"}',
            ("x", "y"),
        ),
    ],
)
def test_pairs(name, content, negatives, tmp_path):
    texts = [row.texts for row in read_file("embed", tmp_path, name, content).rows]
    assert texts == [("a cat", "une chatte", *negatives), ("a dog", "un chien")]


@pytest.mark.parametrize(
    "content",
    [
        "sentence1,sentence2,score\na b,c d,0.1\n",
        "a b,c d,0\ne f,g h,1\n",
        "a b,c d,e f\n",
        "query,answer,same\na b,c d,0\ne,f,1\n",
    ],
)
def test_graded_or_unclear_pairs_are_refused_until_named(content, tmp_path):
    with pytest.raises(TrainloomError, match=r"--corpus\.columns"):
        read_file("embed", tmp_path, "a.csv", content)
    assert read("embed", tmp_path, columns="2,1")[0].texts == ("c d", "a b")
