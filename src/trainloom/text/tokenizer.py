"""Subword tokenizers for running text: trained here, or taken from a Hugging Face repository."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import xxhash
from msgspec import Meta
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from trainloom.engine.config.schema import setting
from trainloom.errors import TrainloomError
from trainloom.storage import hub
from trainloom.storage.files import read_json
from trainloom.text.decoding import read_lines
from trainloom.text.sentences import SPLITTER

TOKENIZER = "tokenizer.json"
TRAINABLE_TOKENIZERS = ("wordpiece", "bpe")
SPECIAL_TOKENS = {  # the names that each special token goes by. A missing one gets the first.
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>", "<cls>"),
    "sep": ("[SEP]", "</s>", "<sep>"),
    "mask": ("[MASK]", "<mask>"),
}
_STAND_INS = {"cls": "bos_token", "sep": "eos_token"}
_ROLE_FILES = ("special_tokens_map.json", "tokenizer_config.json")  # the second one wins
_OTHER_VOCABULARIES = (
    *("vocab.json", "merges.txt", "sentencepiece.bpe.model", "spiece.model", "spm.model"),
)
CONTINUATION_PREFIX = "##"  # begins a piece that continues a word
SPACE_MARK, BYTE_SPACE_MARK = "▁", "Ġ"  # begin a word, in SentencePiece and in byte-level BPE
MAX_WORD_CHARS = 300  # characters. Thai and Khmer put spaces only between phrases.
# Joiners and the Mongolian vowel separator are part of spelling.
_INVISIBLE = r"[\p{Cc}\p{Cf}&&[^\s\x{200b}-\x{200d}\x{180e}]]"
_FOLDS = {
    "yeh": {"[يى]": "ی"},
    "kaf": {"ك": "ک"},
    "digits": {f"[{chr(0x660 + n)}{chr(0x6F0 + n)}{chr(0x966 + n)}]": str(n) for n in range(10)},
    "forms": {"ـ": ""},
}


@dataclass(frozen=True)
class TokenizerConfig:
    tokenizer: str = setting("wordpiece", "wordpiece or bpe to train one; or a Hub name or folder.")
    size: Annotated[int, Meta(ge=32)] = setting(
        8000, "Maximum vocabulary size of a trained tokenizer."
    )
    fold: tuple[Literal["yeh", "kaf", "digits", "case", "forms"], ...] = setting(
        (), "What a trained tokenizer unifies: some of yeh,kaf,digits,case,forms."
    )
    trim: bool = setting(False, "Drop a given tokenizer's entries that the text does not use.")
    language: str = setting("en", "The language of abbreviations, for sentence splitting.")
    splitter: Annotated[int, Meta(ge=1, le=SPLITTER)] = setting(
        SPLITTER, "Version of the sentence splitter. 1 misses some scripts' full stops.", legacy=1
    )


class Subwords:
    """A stored tokenizer, with its vocabulary and special token ids."""

    def __init__(self, content: bytes) -> None:
        self.tokenizer = parse_tokenizer(content, f"The model's {TOKENIZER}")
        self.tokenizer.encode_special_tokens = True  # "[MASK]" in a corpus is only text
        self.digest = xxhash.xxh3_64_intdigest(content)
        ids: dict[str, int] = self.tokenizer.get_vocab()
        self.pieces = [""] * (max(ids.values()) + 1)
        for piece, token_id in ids.items():
            self.pieces[token_id] = piece
        self.names = _special_token_names(ids, _recorded_roles(self.tokenizer))
        self.ids = {role: ids[name] for role, name in self.names.items()}
        added = self.tokenizer.get_added_tokens_decoder()
        self.special = np.zeros(len(self), bool)
        self.special[
            [*self.ids.values(), *(token_id for token_id in added if added[token_id].special)]
        ] = True
        self.ordinary = np.flatnonzero(~self.special)

    def __len__(self) -> int:
        return len(self.pieces)

    @functools.cached_property
    def word_mark(self) -> str:
        """What the first piece of a word begins with. WordPiece marks the other pieces instead."""
        if getattr(self.tokenizer.model, "continuing_subword_prefix", None):
            return ""
        marked = Counter(piece[:1] for piece in self.pieces)
        return max("", SPACE_MARK, BYTE_SPACE_MARK, key=marked.__getitem__)

    @functools.cached_property
    def begins_word(self) -> np.ndarray:
        if self.word_mark:
            return np.array([piece.startswith(self.word_mark) for piece in self.pieces])
        return np.array([not piece.startswith(CONTINUATION_PREFIX) for piece in self.pieces])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, False, False)]

    def encode_with_special_tokens(self, text: str) -> list[int]:
        """Token ids between [CLS] and [SEP]. Special tokens in the text are recognised."""
        return Tokenizer.from_str(self.tokenizer.to_str()).encode(text).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False).strip()


def train_tokenizer(texts: Sequence[str], config: TokenizerConfig) -> bytes:
    """Trains a tokenizer.json. Deterministic, on any number of threads."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = _normalizer(config.fold)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = [names[0] for names in SPECIAL_TOKENS.values()]
    letters, continuations = _alphabet(tokenizer, texts, int(0.75 * config.size) - len(special))
    # The trainer breaks ties by id, and would number the ## characters in hash order.
    trainer = trainers.BpeTrainer(
        vocab_size=config.size,
        min_frequency=2,
        special_tokens=special + continuations,
        initial_alphabet=letters,
        limit_alphabet=len(letters),
        continuing_subword_prefix=CONTINUATION_PREFIX,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    learnt = json.loads(tokenizer.to_str())["model"]
    shared = {
        "unk_token": SPECIAL_TOKENS["unk"][0],
        "continuing_subword_prefix": CONTINUATION_PREFIX,
    }
    if config.tokenizer == "bpe":
        model: Any = models.BPE(learnt["vocab"], list(map(tuple, learnt["merges"])), **shared)
    else:
        model = models.WordPiece(learnt["vocab"], max_input_chars_per_word=MAX_WORD_CHARS, **shared)
    return _build(model, tokenizer.normalizer, {})


def tokenizer_files(model: hub.ModelFiles) -> list[str]:
    """Those that `open_tokenizer` reads."""
    whole = [file for file in (f"model/{TOKENIZER}", TOKENIZER) if file in model]
    return [*(whole[:1] or ["vocab.txt", *_OTHER_VOCABULARIES]), *_ROLE_FILES]


def open_tokenizer(name: str) -> bytes:
    """Loads a tokenizer.json from a Hub name, a folder or the file's path."""
    model = hub.model_files(name)
    path = model.fetch(tokenizer_files(model))
    path = path / "model" if (path / "model" / TOKENIZER).is_file() else path  # a run
    if (file := path if path.is_file() else path / TOKENIZER).is_file():
        return finalize(parse_tokenizer(file.read_bytes(), str(file)), _declared_roles(file.parent))
    if not (path / "vocab.txt").is_file():
        if any((path / file).is_file() for file in _OTHER_VOCABULARIES):
            return _converted(path)
        raise TrainloomError(
            f"{name} has no {TOKENIZER} or vocab.txt. "
            "Give --text.tokenizer wordpiece, bpe, a Hub name or a folder that has one."
        )
    pieces = read_lines(path / "vocab.txt", None, "--corpus.encoding")
    hf_config = read_json(path / "tokenizer_config.json")
    normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=hf_config.get("tokenize_chinese_chars", True),
        strip_accents=hf_config.get("strip_accents"),
        lowercase=hf_config.get("do_lower_case", True),
    )
    ids = {piece: token_id for token_id, piece in enumerate(pieces) if piece}
    roles = _declared_roles(path)
    unknown = roles.get("unk", SPECIAL_TOKENS["unk"][0])
    return _build(models.WordPiece(ids, unk_token=unknown), normalizer, roles)


def _converted(folder: Path) -> bytes:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        backend = tokenizer.backend_tokenizer
    except Exception as error:  # the tokenizers library raises the base class
        raise TrainloomError(
            f"{folder} has no {TOKENIZER}, and transformers cannot make one: {error}"
        ) from None
    return finalize(backend, _roles(tokenizer.special_tokens_map))


def _declared_roles(folder: Path) -> dict[str, str]:
    """The special tokens, as the files that transformers saves name them."""
    first, second = (read_json(folder / name) for name in _ROLE_FILES)
    return _roles(first) | _roles(second)


def _roles(config: Mapping[str, Any]) -> dict[str, str]:
    roles = {}
    for role in SPECIAL_TOKENS:
        token = config.get(f"{role}_token") or config.get(_STAND_INS.get(role, ""))
        if isinstance(name := token.get("content") if isinstance(token, dict) else token, str):
            roles[role] = name
    return roles


def _recorded_roles(tokenizer: Tokenizer) -> dict[str, str]:
    """Those that `finalize` has put into the template."""
    if not isinstance(template := tokenizer.post_processor, processors.TemplateProcessing):
        return {}
    tokens = json.loads(template.__getstate__())["special_tokens"]
    return {role: tokens[role]["tokens"][0] for role in SPECIAL_TOKENS if role in tokens}


def transformers_files(content: bytes, max_tokens: int, **options: Any) -> dict[str, bytes]:
    """What AutoTokenizer needs to tokenize as we do."""
    config = {
        # BertTokenizer would build its own normaliser, in place of the stored one.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": max_tokens,
        "model_input_names": ["input_ids", "attention_mask"],
        **{f"{role}_token": name for role, name in Subwords(content).names.items()},
    }
    return {TOKENIZER: content, "tokenizer_config.json": json.dumps(config | options).encode()}


def _normalizer(fold: Sequence[str]) -> Any:
    replaced = {k: new for name in _FOLDS if name in fold for k, new in _FOLDS[name].items()}
    return normalizers.Sequence(
        [
            normalizers.Replace(Regex(_INVISIBLE), ""),
            normalizers.Replace("\u200b", " "),
            normalizers.NFKC() if "forms" in fold else normalizers.NFC(),
            *(normalizers.Replace(Regex(old), new) for old, new in replaced.items()),
            # Its cleaning would delete joiners, and its lower case would strip vowel signs.
            normalizers.BertNormalizer(
                clean_text=False, strip_accents=False, lowercase="case" in fold
            ),
        ]
    )


def _alphabet(
    tokenizer: Tokenizer, texts: Sequence[str], max_size: int
) -> tuple[list[str], list[str]]:
    """The most frequent characters, and the ## forms of those that can be inside a word."""
    words = set(itertools.chain.from_iterable(map(str.split, texts)))
    counts = Counter("".join(map(tokenizer.normalizer.normalize_str, words)))
    letters: list[str] = []
    continuations: list[str] = []
    for char in sorted(counts, key=lambda char: (-counts[char], char)):
        if len(letters) + len(continuations) < max_size and not char.isspace():
            letters.append(char)
            around = tokenizer.normalizer.normalize_str(f"0{char}0")
            if len(tokenizer.pre_tokenizer.pre_tokenize_str(around)) == 1:
                continuations.append(CONTINUATION_PREFIX + char)
    if not letters:
        raise TrainloomError("The training text has no visible characters. Check the files.")
    return letters, continuations


def _build(model: Any, normalizer: Any, roles: Mapping[str, str]) -> bytes:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(CONTINUATION_PREFIX)
    return finalize(tokenizer, roles)


def finalize(tokenizer: Tokenizer, roles: Mapping[str, str]) -> bytes:
    """Serialises with all special tokens, and the [CLS]/[SEP] template that training uses."""
    vocabulary = tokenizer.get_vocab()
    names = _special_token_names(vocabulary, {**_recorded_roles(tokenizer), **roles})
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    spaced = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
    tokenizer.add_special_tokens(
        [  # where a space is part of the next word, a mask stands for both
            AddedToken(name, lstrip=role == "mask" and not spaced, normalized=False)
            for role, name in names.items()
            if name not in known
        ]
    )
    cls, sep, usual = names["cls"], names["sep"], _special_token_names(vocabulary, {})
    # tokenizer.json has no field for roles, so any that a name does not tell join the template.
    entries = {cls: cls, sep: sep} | {role: x for role, x in names.items() if x != usual[role]}
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[cls, "$A", sep],
        pair=[cls, "$A", sep, "$B:1", f"{sep}:1"],
        special_tokens=[
            {"id": key, "ids": [tokenizer.token_to_id(name)], "tokens": [name]}
            for key, name in entries.items()
        ],
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer.to_str().encode()


def _special_token_names(ids: dict[str, int], roles: Mapping[str, str]) -> dict[str, str]:
    return {
        role: next(filter(ids.__contains__, (roles.get(role, names[0]), *names)), names[0])
        for role, names in SPECIAL_TOKENS.items()
    }


def parse_tokenizer(content: bytes, name: str) -> Tokenizer:
    try:
        return Tokenizer.from_buffer(content)
    except Exception:  # which is all that the library raises
        raise TrainloomError(f"{name} is damaged, or is not a tokenizer. Copy it again.") from None
