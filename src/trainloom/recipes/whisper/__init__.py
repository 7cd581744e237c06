"""Fine-tuning Whisper, whole or with LoRA."""
