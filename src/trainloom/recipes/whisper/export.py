"""Export to transformers and to CTranslate2, for faster-whisper. LoRA is merged by then."""

import tempfile
from pathlib import Path

from trainloom.engine.data.assets import to_asset
from trainloom.errors import import_optional
from trainloom.recipes.whisper.decode import generation_config
from trainloom.recipes.whisper.details import DETAILS
from trainloom.recipes.whisper.model import Whisper, feature_extractor, library_config
from trainloom.recipes.whisper.recipe import WhisperRecipe
from trainloom.recipes.whisper.vocabulary import TOKENIZER, TOKENIZER_CONFIG
from trainloom.storage import files, tensors


def export_transformers(recipe: WhisperRecipe, model: Whisper, out: Path) -> Path:
    files.write_files(out, {name: recipe.assets[name] for name in (TOKENIZER, TOKENIZER_CONFIG)})
    files.write_bytes(out / DETAILS, to_asset(recipe.details))
    config = library_config(recipe.config.model, recipe.vocabulary)
    config.update({"architectures": ["WhisperForConditionalGeneration"]})
    config.save_pretrained(out)
    generation_config(recipe.vocabulary, recipe.details).save_pretrained(out)
    feature_extractor(recipe.config.model.mels).save_pretrained(out)
    tensors.save(model.state_dict(), out / "model.safetensors")
    return out


def export_ctranslate2(recipe: WhisperRecipe, model: Whisper, out: Path) -> Path:
    """Without the tokenizer and the preprocessor, faster-whisper would assume whisper-tiny's."""
    converters = import_optional("ctranslate2.converters", "This format", "ctranslate2")
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        folder = export_transformers(recipe, model, Path(scratch, "model"))
        converter = converters.TransformersConverter(
            str(folder), copy_files=[TOKENIZER, "preprocessor_config.json", DETAILS]
        )
        converter.convert(str(out), quantization="float16", force=True)
    return out
