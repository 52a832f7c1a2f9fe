"""BERT and the sentence-transformers models built on it, such as MiniLM and E5."""

from trtmc.discovery import ConfigFiles


def tasks(files: ConfigFiles) -> tuple[str, ...]:
    if files.model_type != "bert":
        return ()
    return ("embedding", "encoding") if files.json("modules.json") else ("encoding", "embedding")
