"""faster-whisper, greedy, on a conversion of the same checkpoint at the same precision."""

import json
from collections.abc import Callable
from pathlib import Path

from trtmc_bench.config_folder import cached_path, published
from trtmc_bench.peers import fingerprint
from trtmc_bench.session import Session
from trtmc_cli.verify.reference import Reference, require
from trtmc_cli.verify.speech import Transcription


def transcriber(session: Session, trial: Transcription) -> Callable[[], list[str]]:
    reference = session.reference
    engine = require("faster_whisper", "faster-whisper").WhisperModel(
        str(_converted(reference)),
        device=reference.device,
        compute_type=str(reference.dtype).removeprefix("torch."),
        cpu_threads=session.threads,
    )

    # It stops at half of the prompt's length and this limit together.
    prompt = 4 if engine.model.is_multilingual else 2
    limit = min(max(2 * trial.new_tokens - prompt, trial.new_tokens), engine.max_length - prompt)

    def transcribe(path: Path) -> str:
        segments, _ = engine.transcribe(
            str(path),
            language=trial.comparison.language,
            beam_size=1,
            best_of=1,
            temperature=0,
            without_timestamps=True,
            condition_on_previous_text=False,
            max_new_tokens=limit,
        )
        return "".join(segment.text for segment in segments)

    return lambda: [*map(transcribe, trial.inputs)]


def _converted(reference: Reference) -> Path:
    folder = cached_path("ctranslate2", fingerprint(reference))
    if not folder.exists():
        converters = require("ctranslate2.converters", "faster-whisper")
        with published(folder) as draft, reference.explained("convert"):
            converter = converters.TransformersConverter(
                reference.model, revision=reference.revision
            )
            converter.convert(str(draft), quantization="float32")
            # Without these it would fetch another model's tokenizer, and assume 80 mel bands.
            reference.tokenizer.backend_tokenizer.save(str(draft / "tokenizer.json"))
            features = reference.load("AutoFeatureExtractor").to_dict()
            (draft / "preprocessor_config.json").write_text(json.dumps(features))
    return folder
