"""Reads audio corpora, or files of precomputed tokens, into examples. Lengths are in tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.mel import Mel
from trainloom.audio.recordings import Recordings, check_max_seconds
from trainloom.audio.tts_reader import TtsReader, transcript_symbols
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Examples, Skipped, Split
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.models.codecs import ASSET, DEFAULT_SIZE, FITTED
from trainloom.models.codecs.pretrained import PretrainedCodec
from trainloom.recipes.rwkv_tts.config import RwkvTtsConfig
from trainloom.recipes.rwkv_tts.token_files import convert, token_files
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import digest, entry

CODEC_VERSION = 1  # increment whenever fitting gives different values


class Utterance(NamedTuple):
    encoded: np.ndarray  # tokens, or the mels that the fitted codec turns into them
    symbols: str  # empty in pretraining
    speaker: str
    clip: Clip


def pretrained_codec(config: RwkvTtsConfig) -> PretrainedCodec:
    codec = PretrainedCodec.open(config.codec.name, config.codec.codebooks)
    if config.codec.size not in (None, codec.size):
        raise TrainloomError(
            f"{config.codec.name} has {codec.size:,} tokens, and --codec.size is "
            f"{config.codec.size:,}. Give the model's own codec, or --codec.size none."
        )
    return codec


def _symbols(config: RwkvTtsConfig, text: str, tokens: int) -> str:
    if config.stage == "sft":
        return transcript_symbols(text, config.text)
    if tokens < 2:
        raise BadRow("one token leaves nothing to predict. Remove the row.")
    return ""


class EncodedClips(Recordings):
    def __init__(self, config: RwkvTtsConfig, part: Part, unnamed: str, reporter: Reporter) -> None:
        def label(clip: Clip, rows: int, seconds: float) -> str:
            check_max_seconds(seconds, config.corpus.max_seconds)
            return _symbols(config, clip.text, -(-rows // rows_per_token))

        fitted = config.codec.name == FITTED
        encoder = Mel() if fitted else pretrained_codec(config)
        self._rows_per_token = rows_per_token = config.codec.frames if fitted else 1
        self._unnamed, self._encoder_name = unnamed, repr(encoder)
        self._ids_per_symbol = config.ids_per_symbol
        super().__init__(part, encoder, label, config, reporter, unnamed)

    def example(self, index: int, audio: np.ndarray) -> Utterance:
        clip = self.clips[index]
        return Utterance(audio, self.texts[index], clip.speaker or self._unnamed, clip)

    def _length(self, rows: int, seconds: float, text: str) -> float:
        return -(-rows // self._rows_per_token) + self._ids_per_symbol * len(text)

    def _digest(self, audio_digest: int, text: str, clip: Clip) -> int:
        speaker = clip.speaker or self._unnamed
        return digest(super()._digest(audio_digest, text, clip), speaker, self._encoder_name)


class TokenExamples(Examples):
    def __init__(self, config: RwkvTtsConfig, paths: Sequence[Path], unnamed: str) -> None:
        size = config.codec.size or pretrained_codec(config).size
        self._rows: list[tuple[Arrays, slice, str, str, Clip]] = []
        self.skipped = []
        groups = []
        for path in paths:
            tokens, rows, bad_rows = convert(path, config.corpus, size)
            for row in rows:
                if config.speakers and (row.speaker or unnamed) not in config.speakers:
                    continue
                try:
                    if row.text is None and config.stage == "sft":
                        raise BadRow(
                            "it has no text_normalized. Name its column with "
                            "--corpus.text-column, or use --stage pretrain."
                        )
                    symbols = _symbols(config, row.text or "", row.end - row.start)
                except BadRow as error:
                    bad_rows.append((row.number, str(error)))
                    continue
                clip = Clip("", row.text or "", f"{path}:{row.number}")
                span = slice(row.start, row.end)
                self._rows.append((tokens, span, symbols, row.speaker or unnamed, clip))
                groups.append(row.digest)
            self.skipped += [Skipped(f"{path}:{number}", why) for number, why in sorted(bad_rows)]
        self.groups = np.array(groups, np.uint64)
        self.lengths = np.array(
            [
                span.stop - span.start + config.ids_per_symbol * len(text)
                for _, span, text, *_ in self._rows
            ]
        )
        pairs = zip(groups, self._rows, strict=True)
        self.digests = np.array([digest(group, *row[2:4]) for group, row in pairs], np.uint64)

    def __getitem__(self, index: int) -> Utterance:
        arrays, span, symbols, speaker, clip = self._rows[index]
        return Utterance(arrays["tokens"][span], symbols, speaker, clip)

    def name(self, index: int) -> str:
        return self._rows[index][-1].where


def fitted_codec(config: RwkvTtsConfig, train: Split, reporter: Reporter) -> bytes:
    """The serialised codec, fitted to `train` or read from the cache."""
    shape = config.codec.size or DEFAULT_SIZE, config.codec.frames

    def build(out: Appender) -> dict[str, Any]:
        from trainloom.models.codecs.fitted import FittedCodec  # only now is PyTorch needed

        reporter.note("Fitting the codec, which can take a minute or two.")
        order = np.random.default_rng(0).permutation(len(train)).tolist()
        codec = FittedCodec.fit((train[index].encoded for index in order), *shape)
        out.add("codec", np.frombuffer(codec.to_bytes(), np.uint8))
        return {}

    key = CODEC_VERSION, shape, train.column("digests").tolist()
    stored = Arrays.cached(entry("codecs", *key), build)
    return stored.read("codec").tobytes()


class RwkvTtsReader(TtsReader[RwkvTtsConfig]):
    unit = "tokens"

    @classmethod
    def corpus_config(cls, config: RwkvTtsConfig) -> CorpusConfig:
        column = NO_TEXT if config.stage == "pretrain" else config.corpus.text_column
        return replace(config.corpus, text_column=column)

    @classmethod
    def utterances(
        cls, config: RwkvTtsConfig, part: Part, unnamed: str, purpose: Purpose, reporter: Reporter
    ) -> EncodedClips:
        return EncodedClips(config, part, unnamed, reporter)

    @classmethod
    def read(  # type: ignore[override]
        cls, config: RwkvTtsConfig, path: Path, purpose: Purpose, reporter: Reporter
    ) -> Examples:
        if not (splits := cls.token_splits(config, path)):
            return super().read(config, path, purpose, reporter)
        preferences: dict[Purpose, list[Purpose]] = {
            "train": ["train"],
            "valid": ["valid"] if len(splits) > 1 else list(splits),
            "test": [config.corpus.score_on]
            if config.corpus.score_on
            else ["test", "valid", "train"],
        }
        if not (split := next((name for name in preferences[purpose] if name in splits), None)):
            raise TrainloomError(
                f"{path} has no {preferences[purpose][0]} split, only: {abridge(splits)}. "
                "To use one of those anyway, give its own file."
            )
        if len(splits) > 1:
            reporter.note(f"Using the {split} split of {path}.")
        unnamed = cls.default_speaker(config, path)
        examples = TokenExamples(config, splits[split], unnamed)
        if purpose == "train":
            held_out = {
                name: TokenExamples(config, splits[name], unnamed)
                for name in splits
                if name != "train"
            }
            examples.reserved = [
                group for dataset in held_out.values() for group in dataset.groups.tolist()
            ]
            examples.valid = (not config.valid and held_out.get("valid")) or None
        return examples

    @classmethod
    def fit(cls, config: RwkvTtsConfig, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        """For `prepare`: only the codec, which is the slow asset to fit."""
        if config.codec.name != FITTED:
            pretrained_codec(config)  # downloads it, so that `train` needs no network
        needs_fitting = config.codec.name == FITTED and not config.init
        return {ASSET: fitted_codec(config, train, reporter)} if needs_fitting else {}

    @classmethod
    def token_splits(cls, config: RwkvTtsConfig, path: Path) -> dict[Purpose, list[Path]]:
        """The files of each split, if `path` holds precomputed tokens."""
        if (splits := token_files(path, config.corpus)) and config.codec.name == FITTED:
            raise TrainloomError(
                f"{path} holds precomputed tokens. Name the codec that made them with "
                "--codec.name, as in --codec.name lucadellalib/focalcodec_12_5hz. "
                "To encode its audio instead, give --corpus.token-column -."
            )
        return splits
