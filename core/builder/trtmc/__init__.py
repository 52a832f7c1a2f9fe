"""Turn a Hugging Face checkpoint into one bundle file, and run it natively."""
