"""`trainloom eval --judge`: how well a voice is understood, and how like its speakers it is."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio.decode import Audio, read_audio
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.recipes.shared.symbol_synthesizer import Speaker
from trainloom.text.edits import UNITS, edits_and_lengths
from trainloom.text.normalize import normalize

Listener = Callable[[Sequence[Audio]], list[str]]
BATCH = 16
# What the judge hears, with the prefix of its metrics and its name in a sentence.
_BESIDE = {
    "codec": ("codec_", "the codec's round trip"),
    "recording": ("recordings_", "the recordings"),
}


def judge(
    speaker: Speaker[Any],
    split: Split,
    listen: Listener,
    encoder: SpeakerEncoder | None,
    reporter: Reporter,
) -> Findings:
    """Each text is spoken in the voice of its recording, and the judge hears both.

    An example has a `clip`, whose `audio` is empty if there is no recording.
    """
    rows: list[dict[str, str]] = []
    cosines = []
    with reporter.task("Judging", len(split)) as advance:
        for first in range(0, len(split), BATCH):
            examples = [split[index] for index in range(first, min(first + BATCH, len(split)))]
            clips, sounds = [one.clip for one in examples], speaker.imitate(examples, first)
            for clip, own in zip(clips, sounds, strict=True):
                if clip.audio:
                    place = clip.start, clip.seconds, clip.channel
                    own["recording"] = read_audio(Path(clip.audio), *place)
                if encoder:
                    pair = own["voice"], own.get("recording") or own["codec"]
                    one, other = (encoder(sound.at(encoder.sample_rate))[0] for sound in pair)
                    cosines.append(float(one @ other))
            heard = {key: listen([own[key] for own in sounds]) for key in sounds[0]}
            for at, clip in enumerate(clips):
                texts = {"text": clip.text} | {key: own[at] for key, own in heard.items()}
                rows.append({"where": clip.where} | {k: normalize(x) for k, x in texts.items()})
            advance(len(rows), "")

    found = _scores(rows)
    found.record["speaker_similarity"] = similarity = float(np.mean(cosines)) if cosines else None
    found.facts["speaker similarity"] = (
        "needs --speaker-encoder" if similarity is None else f"{similarity:.3f}, as a cosine"
    )
    speaker.conclude(found)
    return found


def _scores(rows: list[dict[str, str]]) -> Findings:
    def counted(key: str, metric: str) -> np.ndarray:
        return edits_and_lengths([(row["text"], row[key]) for row in rows], metric)

    found = Findings()
    for metric in UNITS:
        found.record[metric] = float(np.divide(*counted("voice", metric).sum(1)))
        found.facts[metric] = f"{found.record[metric]:.2%}"
        for key, (prefix, name) in _BESIDE.items():
            if key in rows[0]:
                rate = float(np.divide(*counted(key, metric).sum(1)))
                found.record[prefix + metric] = rate
                found.facts[metric] += f"; {name} {rate:.2%}"
    edits, sizes = counted("voice", "cer")
    worst = np.argsort(-edits / sizes.clip(1), kind="stable").tolist()
    line = "{where}\n    text   {text}\n    heard  {voice}"
    found.add("transcripts", "Least understood", [rows[at] for at in worst], line, most=5)
    return found
