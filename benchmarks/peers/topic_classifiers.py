"""Run in sentence-transformers' environment: logistic regression on TF-IDF, and on MiniLM.

Each is fitted to train.tsv, with the regularisation that does best on dev.tsv.
"""

import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
C_VALUES = (0.01, 0.1, 1, 10, 100, 1000)

texts, labels = {}, {}
for split in ("train", "dev", "test"):
    lines = Path(sys.argv[1], f"{split}.tsv").read_text(encoding="utf-8-sig").splitlines()[1:]
    texts[split], labels[split] = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)

tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
encoders = {
    "character TF-IDF": tfidf.fit(texts["train"]).transform,
    "frozen MiniLM": SentenceTransformer(MINILM, device="cpu").encode,
}
for name, encode in encoders.items():
    train, dev, test = ((encode(list(texts[split])), labels[split]) for split in texts)
    classifiers = [LogisticRegression(C=c, max_iter=2000).fit(*train) for c in C_VALUES]
    dev_scores = [classifier.score(*dev) for classifier in classifiers]
    best = classifiers[dev_scores.index(max(dev_scores))]
    print(f"topics, {name}: {best.score(*test):.1%} of {len(labels['test'])}, with C = {best.C}")
