"""The text sections of a bundle: tokenizer, chat template and generation settings."""
