"""Logistic regression: on TF-IDF as the baseline, and on the frozen encoder as the start."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from trainloom.engine.data.assets import Assets, from_asset
from trainloom.errors import TrainloomError

NGRAMS, TFIDF, PROBE = "tfidf.json", "tfidf.safetensors", "probe.safetensors"
MAX_NGRAMS, MAX_TFIDF_WEIGHTS, MAX_CHARACTERS = 100_000, 2_000_000, 5000
TFIDF_C, PROBE_C = 100.0, 2.0  # inverse strengths of the L2 penalty, for features of norm 1
CERTAIN = 10.0  # the logit for a label that all or none of the examples have


def fit_tfidf(texts: Sequence[str], targets: np.ndarray, multi_label: bool) -> Assets:
    vectorizer = _vectorizer(max_features=min(MAX_NGRAMS, MAX_TFIDF_WEIGHTS // targets.shape[1]))
    features = vectorizer.fit_transform(text[:MAX_CHARACTERS] for text in texts)
    weight, bias = _fit(features, targets, multi_label, TFIDF_C)
    arrays = {"weight": weight, "bias": bias, "idf": vectorizer.idf_.astype(np.float32)}
    ngrams = json.dumps(vectorizer.get_feature_names_out().tolist(), ensure_ascii=False)
    return {NGRAMS: ngrams.encode(), TFIDF: safetensors.numpy.save(arrays)}


def tfidf_logits(assets: Assets, texts: Sequence[str]) -> np.ndarray:
    arrays = load_arrays(assets, TFIDF)
    vectorizer = _vectorizer(vocabulary=from_asset(assets, NGRAMS, list[str]))
    try:
        vectorizer.idf_ = arrays["idf"]
        features = vectorizer.transform(text[:MAX_CHARACTERS] for text in texts)
        return features @ arrays["weight"].T + arrays["bias"]
    except (ValueError, KeyError):
        raise TrainloomError(f"The model's {NGRAMS} is damaged. Copy it again.") from None


def fit_probe(features: np.ndarray, targets: np.ndarray, multi_label: bool) -> Assets:
    """A masked model's features differ little between texts, so they are centred and scaled."""
    mean = features.mean(0)
    scale = np.sqrt(features.var(0).sum()) + np.float32(1e-3)
    weight, bias = _fit((features - mean) / scale, targets, multi_label, PROBE_C)
    arrays = {"head.weight": weight / scale, "head.bias": bias - weight @ mean / scale}
    return {PROBE: safetensors.numpy.save(arrays)}


def load_arrays(assets: Assets, name: str) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(assets[name])
    except safetensors.SafetensorError:
        raise TrainloomError(f"The model's {name} is damaged. Copy it again.") from None


def _vectorizer(**options: Any) -> Any:
    return TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, dtype=np.float32, **options
    )


def _fit(
    features: Any, targets: np.ndarray, multi_label: bool, c: float
) -> tuple[np.ndarray, np.ndarray]:
    """`targets` is (examples, labels), of booleans. Returns a linear layer's weight and bias."""
    weight = np.zeros((targets.shape[1], features.shape[1]), np.float32)
    bias = np.where(targets.all(0), CERTAIN, -CERTAIN).astype(np.float32)
    varying = np.flatnonzero(targets.any(0) & ~targets.all(0))
    problems = (
        [([x], targets[:, x]) for x in varying] if multi_label else [(varying, targets.argmax(1))]
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for labels, classes in problems if len(varying) else ():
            fitted = LogisticRegression(C=c, max_iter=200).fit(features, classes)
            # For two classes, scikit-learn gives only the second one's logit.
            signs = np.array([-0.5, 0.5] if len(labels) == 2 else [1.0])
            weight[labels], bias[labels] = signs[:, None] * fitted.coef_, signs * fitted.intercept_
    return weight, bias
