"""`trainloom eval --judge`: how well a voice is understood, and how like its speakers it is."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trainloom import recipes
from trainloom.audio.decode import Sound, read_sound, wav_bytes
from trainloom.audio.speakers import SpeakerEncoder
from trainloom.engine.data import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.flow_tts.infer import Speaker
from trainloom.recipes.flow_tts.model import Voice
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.text.edits import UNITS, edits_and_sizes
from trainloom.text.normalize import normalize

Listener = Callable[[Sound], str]
WHISPER_RATE, WHISPER_SECONDS = 16_000, 30


def judge(
    loaded: tuple[FlowTts, Voice, Hardware],
    split: Split,
    name: str,
    language: str | None,
    encoder_name: str | None,
    reporter: Reporter,
) -> Findings:
    """Each text is spoken in the voice of its recording, and the judge hears both."""
    recipe, _, hardware = loaded
    encoder = SpeakerEncoder.open(encoder_name, reporter) if encoder_name else recipe.encoder
    speaker = Speaker(*loaded, Reporter())
    listen = (
        _whisper(name, language, hardware) if _is_whisper(name) else _recogniser(name, reporter)
    )
    rows, cosines = [], []
    with reporter.task("Judging", len(split)) as advance:
        for index in range(len(split)):
            speech, clip = split[index], split[index].clip
            real = read_sound(Path(clip.audio), clip.start, clip.seconds, clip.channel)
            samples = next(speaker.say([speech.symbols], recipe.voice_of(speech), index))
            sounds = {"voice": Sound(samples, speaker.rate, 1), "recording": real}
            heard = {key: normalize(listen(sound)) for key, sound in sounds.items()}
            rows.append({"where": clip.where, "text": normalize(clip.text), **heard})
            if encoder:
                one, other = (
                    encoder(sound.at(encoder.sample_rate))[0] for sound in sounds.values()
                )
                cosines.append(float(one @ other))
            advance(index + 1, "")

    found = Findings()
    for metric in UNITS:
        counted = [
            edits_and_sizes([(row["text"], row[key]) for row in rows], metric) for key in sounds
        ]
        own, recorded = (float(edits.sum() / sizes.sum()) for edits, sizes in counted)
        found.record |= {metric: own, f"recordings_{metric}": recorded}
        found.facts[metric] = f"{own:.2%}; the recordings score {recorded:.2%}"
    found.record["speaker_similarity"] = similarity = float(np.mean(cosines)) if cosines else None
    found.facts["speaker similarity"] = (
        "needs --speaker-encoder" if similarity is None else f"{similarity:.3f}, as a cosine"
    )
    worst = np.argsort(-np.divide(*counted[0]), kind="stable").tolist()
    line = "{where}\n    text   {text}\n    heard  {voice}"
    found.add("transcripts", "Least understood", [rows[at] for at in worst], line, most=5)
    return found


def _is_whisper(name: str) -> bool:
    try:
        return bool(json.loads(Path(name, "config.json").read_bytes())["model_type"] == "whisper")
    except (OSError, ValueError, KeyError, TypeError):
        return "whisper" in name.lower() and not Path(name).exists()


def _recogniser(name: str, reporter: Reporter) -> Listener:
    loaded = recipes.load_model(name, {}, reporter, wanted="asr")
    transcriber = recipes.part("asr", "infer").Transcriber(*loaded, Reporter())

    def listen(sound: Sound) -> str:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "clip.wav")).write_bytes(wav_bytes(sound.samples, sound.rate))
            return " ".join(word.text for word in transcriber.transcribe(path))

    return listen


def _whisper(name: str, language: str | None, hardware: Hardware) -> Listener:
    try:
        import transformers
    except ImportError:
        raise TrainloomError("A Whisper judge needs `pip install transformers`.") from None
    transformers.logging.set_verbosity_error()
    try:
        processor = transformers.WhisperProcessor.from_pretrained(name)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    except OSError:
        raise TrainloomError(
            f"{name} could not be loaded. Check the name and the network."
        ) from None
    model.to(hardware.device)
    choice = {"language": language, "task": "transcribe"} if language else {}

    def listen(sound: Sound) -> str:
        samples = sound.at(WHISPER_RATE)[: WHISPER_SECONDS * WHISPER_RATE]
        features = processor(samples, sampling_rate=WHISPER_RATE, return_tensors="pt")
        most = min(20 + 14 * len(samples) // WHISPER_RATE, 440)  # it can repeat itself for ever
        try:
            inputs = features["input_features"].to(hardware.device, model.dtype)
            tokens = model.generate(inputs, max_new_tokens=most, **choice)
        except ValueError:
            raise TrainloomError(
                f"{name} has no language {language}. Give a code such as ru."
            ) from None
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0])

    return listen
