"""A split of a corpus as the engine's examples, indexed in the cache and not in Python objects."""

import array
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.corpus.clip import BadRow, SkippedRows
from trainloom.audio.encoding import Encoder
from trainloom.audio.store import ClipStore
from trainloom.engine.config.schema import Config
from trainloom.engine.data.examples import Examples, Skipped, Split
from trainloom.engine.reporter import Reporter
from trainloom.storage.arrays import Appender, Build, Versions
from trainloom.storage.cache import digest, entry
from trainloom.storage.records import Records, Subset

# (clip, encoded length, seconds) -> label. Raises BadRow for an unusable clip.
Label = Callable[[Clip, int, float], str]
_NO_AUDIO = np.zeros(0)


class Recordings(Examples):
    """Each example is a clip's encoded audio. Its label, such as its transcript, is in `texts`."""

    def __init__(
        self, part: Part, encoder: Encoder, label: Label, config: Any, reporter: Reporter, *key: Any
    ) -> None:
        """The index is kept for this `config`. `key` is whatever else its values depend on."""
        self._store = store = ClipStore(part, encoder, reporter, config.corpus.cache_gb)
        shared = {field.name for field in dataclasses.fields(Config)}
        own = {name: v for name, v in dataclasses.asdict(config).items() if name not in shared}
        index = entry("listings", part.name, type(self).__qualname__, own, key)
        versions = Versions(index, lambda arrays: arrays.index["store"] == store.version)
        arrays = versions.find() or versions.build(lambda: self._index(part, label, reporter))
        self._arrays, self._part = arrays, part
        self.clips = Subset(part.clips, arrays, "rows")
        self.texts = Records[str].stored(arrays, "texts")
        self.skipped = SkippedRows.stored(arrays, "skipped")
        self.lengths, self.digests = arrays["lengths"], arrays["digests"]
        self.groups = store.digests[arrays["rows"]]

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker opens the index itself."""
        unused = "lengths", "digests", "groups", "reserved"
        return {name: value for name, value in vars(self).items() if name not in unused}

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> Any:
        return self.example(index, self._store[int(self._arrays["rows"][index])])

    def example(self, index: int, audio: np.ndarray) -> Any:
        return audio

    def name(self, index: int) -> str:
        return self.clips[index].where

    def prefetch(self, indices: Sequence[int]) -> None:
        self._store.prefetch(self._arrays["rows"][indices].tolist())

    def usable_part(self) -> Part:
        """For another encoding of the same clips."""
        stem = self._arrays.path.stem
        name = stem.partition("-")[0]
        return dataclasses.replace(self._part, clips=self.clips, name=name, version=stem)

    def measurements(self, reporter: Reporter) -> np.ndarray:
        """Each example's `clip_pieces.RECORD`."""
        return self._store.measurements(reporter)[0][self._arrays["rows"]]

    def characters(self, chosen: np.ndarray | None = None) -> Counter[str]:
        """Of all labels, or of the `chosen` ones. Only those that are left out are read."""
        left_out = [] if chosen is None else np.flatnonzero(~chosen).tolist()
        total = Counter[str](self._arrays.index["characters"])
        return total - Counter(itertools.chain.from_iterable(map(self.texts.__getitem__, left_out)))

    def speaker_index(self) -> tuple[Sequence[str], np.ndarray]:
        """The speakers' names, and each example's place among them. The first is "", for none."""
        return Records[str].stored(self._arrays, "speaker names"), self._arrays["speakers"]

    def written_characters(self) -> Counter[str]:
        """Of the transcripts, before they became labels."""
        return Counter(self._arrays.index["written characters"])

    def _length(self, rows: int, seconds: float, text: str) -> float:
        return seconds

    def _digest(self, audio_digest: int, text: str, clip: Clip) -> int:
        return digest(audio_digest, text)

    def _index(self, part: Part, label: Label, reporter: Reporter) -> Build:
        records, errors = self._store.measurements(reporter)
        texts, skipped = Records[str](), SkippedRows(part.skipped)
        rows, lengths, digests = array.array("I"), array.array("f"), array.array("Q")
        speakers, speaker_numbers = array.array("I"), {"": 0}
        characters, written = Counter[str](), Counter[str]()
        measured = map(np.void.item, records[["key", "rows", "seconds"]])
        for row, (clip, (key, *size)) in enumerate(zip(part.clips, measured, strict=True)):
            try:
                if row in errors:
                    raise BadRow(errors[row])
                texts.append(text := label(clip, *size))
            except BadRow as error:
                skipped.append(Skipped(clip.where, str(error)))
                continue
            rows.append(row)
            lengths.append(self._length(size[0], size[1], text))
            digests.append(self._digest(key, text, clip))
            speakers.append(speaker_numbers.setdefault(clip.speaker, len(speaker_numbers)))
            characters.update(text)
            written.update(clip.text)

        def write(out: Appender) -> dict[str, Any]:
            out.add("rows", np.array(rows, np.uint32))
            out.add("lengths", np.array(lengths, np.float32))
            out.add("digests", np.array(digests, np.uint64))
            out.add("speakers", np.array(speakers, np.min_scalar_type(len(speaker_numbers))))
            Records(speaker_numbers).save(out, "speaker names")
            texts.save(out, "texts")
            skipped.save(out, "skipped")
            counts = {"characters": characters, "written characters": written}
            return counts | {"store": self._store.version}

        return write


def without_audio(split: Split) -> Iterator[Any]:
    """A split's examples in order, for their text and speakers. Recordings have empty audio."""
    for examples, chosen in zip(split.sets, split.chosen(), strict=True):
        for index in map(int, np.flatnonzero(chosen)):
            if isinstance(examples, Recordings):
                yield examples.example(index, _NO_AUDIO)
            else:
                yield examples[index]


def check_max_seconds(seconds: float, limit: float) -> None:
    if seconds > np.float32(limit):
        raise BadRow(
            f"{seconds:.1f} s is longer than --corpus.max-seconds {limit:g}. "
            "Cut it up with `trainloom segment`, or raise that."
        )
