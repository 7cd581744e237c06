import random
import unicodedata

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.support import make
from trainloom.errors import TrainloomError
from trainloom.text.tokenizer import Subwords, TokenizerConfig, open_tokenizer, train_tokenizer

SPELT = ["می‌روم", "آب", "مُؤَلِّف", "خانهٔ", "يك", "۱۲", "हिन्दी", "क्\u200dष", "Ünï"]


def trained(texts, **config):
    return train_tokenizer(texts, TokenizerConfig(size=200, **config))


@pytest.mark.parametrize("algorithm", ["wordpiece", "bpe"])
def test_spelling_survives_and_invisible_marks_do_not(algorithm):
    subwords = Subwords(trained(SPELT * 2, tokenizer=algorithm))
    (ids,) = subwords.encode(["\u200f" + " \t".join(SPELT).replace("آ", "ا\u0653") + "\x00"])
    assert subwords.decode(ids).split() == [unicodedata.normalize("NFC", word) for word in SPELT]


def test_folding_is_a_setting():
    subwords = Subwords(trained(["یک 12 ab"], fold=("yeh", "kaf", "digits", "case", "forms")))
    plain, variant = subwords.encode(["یک 12 ab", "يـﻚ ۱٢ AB"])
    assert plain == variant
    assert subwords.ids["unk"] not in plain


@pytest.mark.parametrize("algorithm", ["wordpiece", "bpe"])
def test_training_is_deterministic_even_with_many_ties(algorithm):
    rng = random.Random(0)
    letters = [chr(0x430 + n) for n in range(30)] + [chr(0x4E00 + n) for n in range(200)]
    texts = ["".join(rng.choices(letters[: rng.choice([30, 230])], k=4)) for _ in range(400)] * 2
    (only,) = {trained(texts, tokenizer=algorithm) for _ in range(4)}
    assert len(Subwords(only)) == 200


def test_special_tokens_in_a_corpus_are_only_text():
    subwords = Subwords(trained(["[MASK] [SEP]"]))
    assert not subwords.special[subwords.encode(["[MASK] [SEP]"])[0]].any()


def test_a_byte_level_tokenizer_gains_what_it_lacks(tmp_path):
    byte_level = Tokenizer(models.BPE())
    byte_level.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    byte_level.train_from_iterator([" ab cd ef"], trainers.BpeTrainer(special_tokens=["<s>"]))
    byte_level.enable_truncation(1)
    byte_level.save(str(tmp_path / "tokenizer.json"))
    subwords = Subwords(open_tokenizer(str(tmp_path)))
    assert (subwords.names["cls"], subwords.names["mask"]) == ("<s>", "[MASK]")
    assert subwords.begins_word[subwords.encode([" ab cdb"])[0]].tolist() == [True, True, False]


def test_a_folder_with_only_a_vocabulary(tmp_path):
    with pytest.raises(TrainloomError, match=r"no tokenizer\.json or vocab\.txt"):
        open_tokenizer(str(tmp_path))
    make(tmp_path, {"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nab\n##c\n"})
    assert Subwords(open_tokenizer(str(tmp_path))).encode(["ABC x"]) == [[5, 6, 1]]
