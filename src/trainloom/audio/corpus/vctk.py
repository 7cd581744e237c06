"""VCTK: `txt/SPEAKER/`, beside `wav48/SPEAKER/` (0.80) or `wav48_silence_trimmed/` (0.92)."""

import os
import re
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import Clip, Note, Rows
from trainloom.audio.corpus.folders import clip_with_transcript, pair_transcripts
from trainloom.engine.data.examples import Skipped
from trainloom.storage import watch

_AUDIO_FOLDERS = ("wav48_silence_trimmed", "wav48")


def is_speaker_folder(folder: Path) -> bool:
    audio_root = Path(os.path.abspath(folder)).parent
    return audio_root.name in _AUDIO_FOLDERS and audio_root.with_name("txt").is_dir()


def read_speaker(folder: Path, config: CorpusConfig) -> Rows:
    """One speaker's folder. Version 0.92 has most utterances twice, from two microphones."""
    speaker = os.path.basename(os.path.abspath(folder))
    text_folder = Path(os.path.normpath(folder / "../../txt" / speaker))
    watch.folder(text_folder)
    names = list(pair_transcripts(os.listdir(folder)))
    audio_by_utterance: dict[str, str] = {}
    for name in names:
        audio_by_utterance.setdefault(re.sub(r"_mic\d$", "", Path(name).stem), str(folder / name))
    if len(audio_by_utterance) < len(names):
        yield Note("VCTK has two microphones. mic1 is used, and mic2 only where mic1 is missing.")
    for utterance, audio in audio_by_utterance.items():
        transcript = text_folder / f"{utterance}.txt"
        if config.text_column == NO_TEXT:
            yield Clip(audio, "", str(folder), speaker=speaker)
        elif transcript.exists():
            row = clip_with_transcript(audio, transcript, config)
            yield replace(row, speaker=speaker) if isinstance(row, Clip) else row
        else:
            yield Skipped(audio, f"it has no transcript. Write what is said in {transcript}.")
