"""Very small encoders as transformers saves them, and data for `classify`, `tag` and `embed`."""

import json

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.support import RHYMES, make

TOPICS = {
    "animals": "foxes birds jump sing",
    "ships": "ships sail harbours",
    "rain": "cold rain falls",
}
FILLERS = "over at to on old small empty today the".split()  # noqa: SIM905
TEXTS = [
    *RHYMES,
    *TOPICS.values(),
    " ".join(FILLERS),
    "Ann met Bo in Oslo, the other day. سلام دنیا",
]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "intermediate_size": 64,
}
# For each type, the kind of its tokenizer and its own settings.
TYPES = {
    "bert": ("wordpiece", SIZES),
    "xlm-roberta": ("unigram", SIZES | {"type_vocab_size": 1}),
    "roberta": ("bytes", SIZES),
    "camembert": ("unigram", SIZES),
    "distilbert": ("wordpiece", {"dim": 32, "n_layers": 2, "n_heads": 1, "hidden_dim": 64}),
    "electra": ("wordpiece", SIZES | {"embedding_size": 16}),
    "modernbert": ("bytes", SIZES | {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2}),
    "deberta-v2": ("unigram", SIZES | {"relative_attention": True, "pooler_hidden_size": 32}),
    "mpnet": ("wordpiece", SIZES),
}
ROLES = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}


def make_tokenizer(kind, roles=ROLES, texts=TEXTS):
    options = {"special_tokens": list(roles.values()), "show_progress": False}
    if kind == "unigram":
        words = sorted({word for text in texts for word in text.split()})
        pieces = [*(f"▁{word}" for word in words), "▁", "the", "s", *sorted(set("".join(words)))]
        scored = [(piece, 0.0) for piece in roles.values()]
        scored += [(piece, -1.0 - 1e-3 * n) for n, piece in enumerate(dict.fromkeys(pieces))]
        tokenizer = Tokenizer(models.Unigram(scored, 3))
        tokenizer.add_special_tokens(list(roles.values()))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(
            texts, trainers.BpeTrainer(initial_alphabet=alphabet, **options)
        )
    else:
        words = sorted({word.strip(".,") for text in texts for word in text.split()})
        letters = sorted(set("".join(texts)) - {" "})
        pieces = [*roles.values(), *words, *letters, "##the", *(f"##{x}" for x in letters)]
        vocabulary = {piece: id_ for id_, piece in enumerate(dict.fromkeys(pieces))}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=roles["unk"]))
        tokenizer.add_special_tokens(list(roles.values()))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    ends = [(roles[role], tokenizer.token_to_id(roles[role])) for role in ("cls", "sep")]
    template = [roles["cls"], "$A", roles["sep"]]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ends)
    return tokenizer


def write_encoder(folder, model_type, roles=ROLES, **changes):
    """A masked model with random weights."""
    import transformers

    kind, sizes = TYPES[model_type]
    tokenizer = make_tokenizer(kind, roles)
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        model_type,
        **{"max_position_embeddings": 66, **sizes, **changes},
        **ids,
        vocab_size=tokenizer.get_vocab_size(),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for weight in model.parameters():  # so that no gain is 1, no bias 0, and attention is uneven
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    names = {f"{role}_token": name for role, name in roles.items()}
    names["tokenizer_class"] = "PreTrainedTokenizerFast"
    names["model_input_names"] = ["input_ids", "attention_mask"]
    return make(
        folder, {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(names)}
    )


def topical_words(count):
    """Sentences as lists of words, each with the topic of its one telling word."""
    rng = np.random.default_rng(0)
    for index in range(count):
        topic = list(TOPICS)[index % len(TOPICS)]
        words = list(map(str, rng.choice(FILLERS, rng.integers(3, 7))))
        words.insert(rng.integers(len(words)), str(rng.choice(TOPICS[topic].split())))
        yield words, topic


def make_labelled(folder):
    rows = [f"{' '.join(words)},{topic}\n" for words, topic in topical_words(60)]
    return make(folder, {"topics.csv": "text,label\n" + "".join(rows)})


def make_tagged(folder):
    sentences = [
        "".join(f"{word}\t{'O' if word in FILLERS else 'B-' + topic}\n" for word in words)
        for words, topic in topical_words(60)
    ]
    return make(folder, {"words.conll": "\n".join(sentences)})


def make_pairs(folder):
    """A positive has its anchor's words backwards. Some pairs have hard negatives."""
    sentences = [words for words, _ in topical_words(60)]
    rows = [
        {"anchor": " ".join(words), "positive": " ".join(words[::-1])}
        | {"negatives": [" ".join(other[:3]) for other in sentences[index + 1 :][: index % 7]]}
        for index, words in enumerate(sentences)
    ]
    return make(folder, {"pairs.jsonl": "\n".join(map(json.dumps, rows))})


MAKERS = {"classify": make_labelled, "tag": make_tagged, "embed": make_pairs}
