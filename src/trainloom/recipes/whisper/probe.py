"""What a pretrained Whisper makes of a corpus, from a few windows of its clips."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.data.examples import Split
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.recipes.whisper import model as models
from trainloom.recipes.whisper.config import MAX_TOKENS, ModelConfig
from trainloom.recipes.whisper.decode import language_probabilities
from trainloom.recipes.whisper.vocabulary import Vocabulary
from trainloom.recipes.whisper.windows import WINDOW, as_samples

WINDOWS, MAX_CLIPS = 4, 8  # clips in each window


class Probe:
    """The model is loaded and run only if it is asked something."""

    def __init__(
        self,
        sizes: ModelConfig,
        parent: SavedModel,
        vocabulary: Vocabulary,
        train: Split,
        device: torch.device,
    ) -> None:
        self.sizes, self.parent, self.train, self.device = sizes, parent, train, device
        self.vocabulary = vocabulary

    @torch.no_grad()
    def languages(self) -> dict[str, float]:
        encoded = torch.cat([encoded for encoded, _ in self._windows])
        shares = language_probabilities(self._model, encoded, self.vocabulary).mean(0)
        return dict(zip(self.vocabulary.languages, shares.tolist(), strict=True))

    @torch.no_grad()
    def loss(self, language: str) -> float:
        """For each token of the transcripts."""
        prompt = self.vocabulary.prompt(self.vocabulary.languages[language], timed=False)
        losses = []
        for encoded, text in self._windows:
            tokens = torch.tensor([*prompt, *text][:MAX_TOKENS], device=self.device)
            states = models.decoder_states(self._model, tokens[None, :-1], encoded)
            logits = self._model.proj_out(states[0, len(prompt) - 1 :])
            losses.append(F.cross_entropy(logits, tokens[len(prompt) :], reduction="none"))
        return torch.cat(losses).mean().item()

    @functools.cached_property
    def _model(self) -> models.Whisper:
        return models.restored(self.sizes, self.vocabulary, self.parent.weights()).to(self.device)

    @functools.cached_property
    def _windows(self) -> list[tuple[Tensor, list[int]]]:
        """The encoder's output and the text's tokens."""
        windows = []
        for indices in np.random.default_rng(0).integers(
            len(self.train), size=(WINDOWS, MAX_CLIPS)
        ):
            clips = [self.train[index] for index in indices.tolist()]
            ends = np.cumsum([len(clip.audio) for clip in clips])
            clips = clips[: max(int(np.sum(ends <= WINDOW)), 1)]
            samples = np.concatenate([as_samples(clip.audio) for clip in clips])
            features = models.log_mels([samples], self.sizes.mels).to(self.device)
            text = [token for clip in clips for token in self.vocabulary.encode(clip.text)]
            windows.append((self._model.model.encoder(features).last_hidden_state, text))
        return windows
