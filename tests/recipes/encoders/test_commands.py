"""Training, scoring and predicting, from the command line."""

import csv
import json

import pytest

import trainloom
from tests.encoders import FILLERS
from tests.support import converge, make, metrics, train


@pytest.mark.learns
def test_a_classifier_names_the_wrong_label(labelled, cli, check_score, tmp_path):
    run = converge("classify", labelled, tmp_path / "run", 120)
    rows = (labelled / "topics.csv").read_text(encoding="utf-8") + "=the foxes jump,ships\n"
    data = make(tmp_path, {"a.csv": rows}) / "a.csv"
    found = json.loads(cli("eval", run, data, "--json", "--out", tmp_path / "out")[0])
    check_score("accuracy", found["accuracy"], above=0.9)
    assert found["baselines"]["TF-IDF"]["accuracy"] == 60 / 61
    assert f"{data}:62" in [suspect["where"] for suspect in found["suspects"]]
    confusion = found["confusion"]
    assert (confusion["labels"], list(map(sum, confusion["counts"]))) == (
        ["animals", "rain", "ships"],
        [20, 20, 21],
    )
    assert "'=the foxes" in (tmp_path / "out" / "predictions.csv").read_text(encoding="utf-8")


def test_the_frozen_encoder_is_kept_if_tuning_harms_it(parent_of, labelled, cli, tmp_path):
    flags = (
        "--init",
        parent_of("bert"),
        "--valid",
        labelled,
        "--optim.lr",
        1,
        "--optim.max-skipped",
        99,
    )
    run = train("classify", labelled, tmp_path / "run", 10, *flags)
    start, end = (line["valid/f1"] for line in metrics(run) if "valid/f1" in line)
    found = json.loads(cli("eval", run, labelled, "--json")[0])
    assert end < start == found["f1"] == found["baselines"]["untuned"]["f1"]
    report = (run / "report.html").read_text(encoding="utf-8")
    assert "that of step 0" in report
    assert "TF-IDF: 100.00%" in report


@pytest.mark.learns
def test_a_tagger_reaches_the_end_of_a_long_text(tagged, cli, check_score, tmp_path):
    run = converge("tag", tagged, tmp_path / "run", 100, "--encoder.max-tokens", 8)
    found = json.loads(cli("eval", run, tagged, "--json")[0])
    check_score("f1", found["f1"], above=0.9)
    assert found["baselines"]["commonest tag"]["f1"] == 1
    text = " ".join(FILLERS * 30) + " harbours today"
    prediction = trainloom.load(run).predict(text)
    assert [word["text"] for word in prediction["words"]] == text.split()
    last = prediction["entities"][-1]
    assert (last["label"], text[last["start"] : last["end"]]) == ("ships", "harbours")


def test_a_taggers_child_keeps_the_tags_that_it_knew(tagged, tmp_path):
    parent = train("tag", tagged, tmp_path / "parent", 3)
    data = make(tmp_path, {"a.conll": "the O\nfoxes B-a\n"}) / "a.conll"
    child = train("tag", data, tmp_path / "child", 1, "--init", parent, "--optim.lr", "1e-20")
    old, new = (trainloom.load(run).module.head.weight for run in (parent, child))
    assert len(new) == 2
    assert new[-1].allclose(old[-1])


def test_retrieval_stands_beside_bm25_and_the_untuned_encoder(parent_of, pairs, cli, tmp_path):
    run = train("embed", pairs, tmp_path / "run", 2, "--init", parent_of("bert"), "--valid", pairs)
    found = json.loads(cli("eval", run, pairs, "--json")[0])
    assert found["baselines"]["untuned"]["mrr"] == pytest.approx(metrics(run)[0]["valid/mrr"])
    assert found["baselines"]["BM25"]["recall_at_10"] == 1
    assert "(BM25: " in cli("eval", run, pairs)[0]


def test_commas_separate_labels_in_eval_as_they_did_in_training(cli, tmp_path):
    make(
        tmp_path,
        {"train.csv": 'text,label\nx,"a,b"\ny,a\nz,b\n', "test.csv": 'text,label\nw,"a,b"'},
    )
    run = train("classify", tmp_path / "train.csv", tmp_path / "run", 1, "--validation.share", 0)
    found = json.loads(cli("eval", run, tmp_path / "test.csv", "--json")[0])
    assert {row["label"]: row["examples"] for row in found["labels"]} == {"a": 1, "b": 1}


def test_predicting_texts_and_files(labelled, cli, tmp_path):
    run = train("classify", labelled, tmp_path / "run", 2)
    files = make(tmp_path, {"a.txt": "=rain\n\n" + "foxes " * 99, "b.csv": 'id,text\n1,"a, b"\n'})
    words = "predict", run, "ships sail", files / "a.txt", files / "b.csv"
    out, err = cli(*words, "--json")
    predictions = json.loads(out)["predictions"]
    assert [x["text"][:5] for x in predictions] == ["ships", "=rain", "foxes", "a, b"]
    assert "number 3, are too long" in err
    labels = [x["label"] for x in predictions]
    assert [line.split("\t")[0] for line in cli(*words)[0].splitlines()] == labels
    cli(*words, "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert ([row["label"] for row in rows], rows[1]["text"]) == (labels, "'=rain")
    assert [row["id"] for row in rows] == ["", "", "", "1"]
    assert "is a folder" in cli("predict", run, tmp_path, status=2)[1]
    assert "does not exist" in cli("predict", run, "missing.csv", status=2)[1]
    assert "is empty" in cli("predict", run, " ", status=2)[1]
    cli(*words, "--out", files / "b.csv", status=2)
