import difflib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import (
    AutoTokenizer,
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperModel,
)

import trtmc
from support import families
from support.audio import RATE, babble, encode, speak, spoken_wav
from support.checkpoints import BOS, EOS, byte_tokenizer, edit_json, randomise
from trtmc import _runtime

SPECIAL = ["en", "de", "fr", "translate", "transcribe", "nospeech", "notimestamps"]
EN, DE, FR, TRANSLATE, TRANSCRIBE, NO_SPEECH, NO_TIMESTAMPS = range(259, 266)
TOKENS = {"decoder_start_token_id": BOS, "bos_token_id": EOS, "eos_token_id": EOS}
TOKENS["pad_token_id"] = EOS
# A window is one second: 100 frames, 50 positions and 51 timestamps.
TINY = TOKENS | {
    "vocab_size": NO_TIMESTAMPS + 52,
    "num_mel_bins": 16,
    "d_model": 48,
    "encoder_layers": 2,
    "encoder_attention_heads": 3,
    "encoder_ffn_dim": 64,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 80,
    "max_source_positions": 50,
    "max_target_positions": 24,
    "begin_suppress_tokens": None,
    "tie_word_embeddings": False,
}
GENERATION = TOKENS | {
    "max_length": 24,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": EN, "<|de|>": DE, "<|fr|>": FR},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "max_initial_timestamp_index": 5,
    "suppress_tokens": [*range(0, 256, 3), BOS, TRANSLATE, TRANSCRIBE, NO_SPEECH],
    "begin_suppress_tokens": [*range(1, 256, 3), EOS],
}
ENGLISH = {
    "is_multilingual": False,
    "lang_to_id": None,
    "task_to_id": None,
    "forced_decoder_ids": [[1, NO_TIMESTAMPS]],
}
SWITCHES = {
    "plain": {},
    "tied": {"tie_word_embeddings": True},
    "relu": {"activation_function": "relu"},
    "scale-embedding": {"scale_embedding": True},
}
SETTINGS = {
    "english-only": ENGLISH,
    "forced-language": {"forced_decoder_ids": [[1, FR], [2, TRANSLATE], [3, NO_TIMESTAMPS]]},
    "language-and-task": {"language": "german", "task": "translate"},
    "any-first-timestamp": {"max_initial_timestamp_index": None},
    "no-repeats": {"no_repeat_ngram_size": 2},
}
GAINS = {
    "conv1.weight": 0.3,
    "conv2.weight": 0.3,
    "embed_tokens.weight": 7,
    "decoder.embed_positions.weight": 3,
    "decoder.layers.0.self_attn.out_proj.weight": 3,
    "encoder_attn.q_proj.weight": 3,
    "encoder_attn.out_proj.weight": 4,
    "proj_out.weight": 3,
}


def tiny(tmp_path, settings=None, model_class=WhisperForConditionalGeneration, **switches):
    folder = tmp_path / "tiny"
    model = randomise(model_class(WhisperConfig(**TINY | switches)))
    if not model.config.tie_word_embeddings:
        with torch.no_grad():  # so that the audio and each token of the prompt change the answer
            for name, weight in model.named_parameters():
                weight *= next((gain for end, gain in GAINS.items() if name.endswith(end)), 1)
    model.save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([f"<|{name}|>" for name in SPECIAL], special_tokens=True)
    tokenizer.save_pretrained(folder)
    WhisperFeatureExtractor(16, chunk_length=1).save_pretrained(folder)
    kept = {k: v for k, v in (GENERATION | (settings or {})).items() if v is not None}
    (folder / "generation_config.json").write_text(json.dumps(kept))
    return folder


class Reference:
    def __init__(self, checkpoint):
        self.checkpoint = checkpoint
        self.model = WhisperForConditionalGeneration.from_pretrained(checkpoint, dtype="float32")
        self.model.generation_config = GenerationConfig.from_pretrained(checkpoint)
        self.extractor = WhisperFeatureExtractor.from_pretrained(checkpoint)
        self.tokenizer = AutoTokenizer.from_pretrained(checkpoint)
        self.end = self.model.generation_config.eos_token_id

    def features(self, samples):
        given = self.extractor(samples, sampling_rate=RATE, truncation=False, return_tensors="pt")
        return given.input_features

    def text(self, tokens):
        return self.tokenizer.decode([token for token in tokens if token < self.end]).strip(
            " \t\r\n"
        )

    def segments(self, samples, translate=False, timestamps=True, **options):
        """transformers', but for those without text and those from windows of silence."""
        features, starts = self.features(samples), []
        timestamps = timestamps or features.shape[-1] > self.extractor.nb_max_frames
        found = self.model.generate(
            features,
            return_timestamps=timestamps,
            return_segments=True,
            force_unique_generate_call=not timestamps,
            monitor_progress=lambda progress: starts.append(int(progress[0, 0]) * 160),
            **options | ({"task": "translate"} if translate else {}),
        )["segments"][0]
        duration, kept = len(samples) / RATE, []
        if not timestamps:
            answer = found[0]["result"][found[0]["idxs"][0] :].tolist()
            return [(0, duration, [token for token in answer if token != self.end])]
        for segment in found:
            if segment["idxs"][0] == found[0]["idxs"][0]:
                window = samples[starts.pop(0) :][: self.extractor.n_samples]
            tokens = segment["tokens"].tolist()
            if np.abs(window).max(initial=0) >= 3.2e-4 and min(tokens) < self.end:
                start, end = (min(float(segment[key]), duration) for key in ("start", "end"))
                kept.append((start, end, tokens))
        return kept

    def check(self, transcript, samples, **options):
        expected = self.segments(samples, **options)
        assert expected
        assert [list(s.token_ids) for s in transcript.segments] == [s[2] for s in expected]
        for segment, (start, end, tokens) in zip(transcript.segments, expected, strict=True):
            assert (segment.start, segment.end) == pytest.approx((start, end), abs=1e-6)
            assert segment.text == self.text(tokens)
        assert transcript.text == self.text([token for s in expected for token in s[2]])
        assert transcript.duration == len(samples) / RATE


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tiny(tmp_path_factory.mktemp("plain"))
    return families.load(folder, folder.parent, families.CPU), Reference(folder)


# ------------------------------------------------------------------------------------ the graph


@torch.no_grad()
def check_logits(folder, target):
    """Two windows in one step, and then a token more for each."""
    families.load(folder, folder.parent, target)
    decoder = _runtime.Decoder(_runtime.Bundle(folder.parent / "model.bundle"), "decoder")
    reference = Reference(folder)
    features = torch.cat([reference.features(babble(1, seed)) for seed in (0, 1)])
    tokens = torch.randint(TINY["vocab_size"], (2, 16), generator=torch.manual_seed(0))
    expected = reference.model(features, decoder_input_ids=tokens).logits
    slots = [decoder.acquire(), decoder.acquire()]
    inputs = {
        "features": features.transpose(1, 2).contiguous().numpy(),
        "sequences": np.array([[0, 50], [50, 50]], np.int32),
        "positions": np.tile(np.arange(50, dtype=np.int32), 2),
    }
    decoder.set_contexts(slots, inputs)
    for start, count in ((0, 15), (15, 1)):
        rows = slice(start, start + count)
        sequences = [_runtime.Sequence(slot, start, count, count) for slot in slots]
        ours = decoder.step(sequences, tokens[:, rows].flatten().tolist(), logits=True).logits
        limits = families.thresholds(__file__, target)
        families.assert_within(ours, expected[:, rows].flatten(0, 1), limits)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check_logits(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check_logits(tiny(tmp_path, **SWITCHES["tied"]), target)


def test_tensor_names_without_a_prefix_match_transformers(tmp_path):
    check_logits(tiny(tmp_path, model_class=WhisperModel, **SWITCHES["tied"]), families.CPU)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, encoder_layers=1), tmp_path)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("generation_config", {"no_timestamps_token_id": None}),
        ("generation_config", {"no_timestamps_token_id": 9}),
        ("generation_config", {"lang_to_id": None}),
        ("generation_config", {"language": "klingon"}),
        ("generation_config", {"forced_decoder_ids": [[1, EN], [2, 7]]}),
        ("generation_config", {"condition_on_prev_tokens": True}),
        ("generation_config", {"no_speech_threshold": 0.6}),
        ("generation_config", {"num_beams": 5}),
        ("generation_config", {"repetition_penalty": 1.2}),
        ("generation_config", {"suppress_tokens": [DE]}),
        ("preprocessor_config", {"dither": 0.1}),
        ("preprocessor_config", {"chunk_length": 30}),
        ("preprocessor_config", {"feature_size": 80}),
        ("preprocessor_config", {"sampling_rate": 8000}),
    ],
    ids=str,
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, file, change):
    folder = tiny(tmp_path)
    edit_json(folder / f"{file}.json", **change)
    with pytest.raises(trtmc.Error, match=f"{file}.json.*{next(iter(change))}"):
        trtmc.build(folder, tmp_path / "x.bundle")


def test_a_config_alone_builds_with_random_weights(tmp_path):
    WhisperConfig(**TINY | {"vocab_size": 2000, "max_source_positions": 1500}).save_pretrained(
        tmp_path / "config"
    )
    model = trtmc.load(trtmc.build(tmp_path / "config", tmp_path / "x.bundle", random_weights=0))
    lengths = {"min_new_tokens": 9, "max_new_tokens": 9}
    (segment,) = model.transcribe(encode(np.zeros(99)), timestamps=False, **lengths).segments
    assert len(segment.token_ids) == 9


# ------------------------------------------------------------------------------------ transcripts


@pytest.mark.parametrize("target", families.TARGETS)
def test_a_ragged_batch_gives_transformers_segments(tmp_path, target):
    """More recordings than a step holds. The longest is read twice."""
    folder = tiny(tmp_path)
    model, reference = (
        families.load(folder, tmp_path, target | {"max_batch_size": 3}),
        Reference(folder),
    )
    recordings = [babble(length, seed) for seed, length in enumerate([0.6, 12, 1, 2.4, 1.005, 3])]
    transcripts = model.transcribe(recordings, sample_rate=RATE)
    for transcript, samples in zip(transcripts, recordings, strict=True):
        reference.check(transcript, samples)
        detected = reference.model.detect_language(reference.features(samples)[..., :100])
        assert transcript.language == SPECIAL[int(detected) - EN]


@pytest.mark.parametrize("seconds", [0.8, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"language": "de"},
        {"language": "French", "translate": True},
        {"translate": True},
        {"timestamps": False},
        {"timestamps": False, "language": "fr"},
        {"max_new_tokens": 5},
        {"min_new_tokens": 18, "max_new_tokens": 18},
    ],
    ids=str,
)
def test_each_option_matches_transformers(plain, options, seconds):
    model, reference = plain
    samples = babble(seconds)
    reference.check(model.transcribe(samples, sample_rate=RATE, **options), samples, **options)


def test_the_tiny_model_tells_prompts_apart(plain):
    options = [{"language": code, "translate": on} for code in SPECIAL[:3] for on in (False, True)]
    assert len({plain[0].transcribe(encode(babble(3)), **given).text for given in options}) == 6


@pytest.mark.parametrize("setting", SETTINGS)
def test_each_generation_setting_matches_transformers(tmp_path, setting):
    folder = tiny(tmp_path, SETTINGS[setting])
    model, reference = families.load(folder, tmp_path, families.CPU), Reference(folder)
    for samples in (babble(0.9), babble(3)):
        options = {"timestamps": False, "min_new_tokens": 6}
        reference.check(model.transcribe(samples, sample_rate=RATE, **options), samples, **options)


def test_an_english_only_model_refuses_other_languages(tmp_path):
    model, audio = families.load(tiny(tmp_path, ENGLISH), tmp_path, families.CPU), encode(babble(1))
    assert model.transcribe(audio, language="English").language == "en"
    for options in ({"language": "de"}, {"translate": True}):
        with pytest.raises(trtmc.UsageError, match="only English"):
            model.transcribe(audio, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "es"}, "'es'.* de en fr"),
        ({"language": ""}, "language is ''"),
        ({"max_new_tokens": 0}, "max_new_tokens is 0"),
        ({"min_new_tokens": 5, "max_new_tokens": 4}, "min_new_tokens is 5"),
    ],
)
def test_a_bad_option_is_named(plain, options, message):
    with pytest.raises(trtmc.UsageError, match=message):
        plain[0].transcribe(encode(babble(1)), **options)


def test_silence_gives_no_words_and_does_not_move_the_times(plain):
    model, _ = plain
    hiss = np.random.default_rng(0).uniform(-1e-4, 1e-4, 3 * RATE).astype(np.float32)
    for samples in (np.zeros(1), np.zeros(RATE), hiss):
        transcript = model.transcribe(samples, sample_rate=RATE)
        assert (transcript.text, transcript.language, transcript.segments) == ("", "", [])
    sound = np.pad(babble(2), (800, 0))
    early, late = model.transcribe([sound, np.pad(sound, (12 * RATE, 0))], sample_rate=RATE)
    assert late.text == early.text != ""
    assert [s.end - 12 for s in late.segments] == pytest.approx([s.end for s in early.segments])


MEASURE = """
import re, sys, trtmc
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
model = trtmc.load(sys.argv[1])
model.transcribe(sys.argv[2])
before = peak()
print(model.transcribe(sys.argv[3]).segments[0].start, peak() - before)
"""


def test_memory_does_not_grow_with_the_recording(tmp_path):
    """An hour of silence and then a sound, whose features alone are 22 MiB."""
    bundle = trtmc.build(tiny(tmp_path), tmp_path / "x.bundle")
    wav = encode(babble(3))
    (tmp_path / "short.wav").write_bytes(wav)
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(wav[:40] + b"\xff" * 4)
        file.seek(44 + 2 * 3600 * RATE)
        file.write(wav[44:])
    given = [bundle, tmp_path / "short.wav", tmp_path / "long.wav"]
    start, growth = subprocess.check_output([sys.executable, "-c", MEASURE, *given]).split()
    assert 3600 <= float(start) < 3603
    assert int(growth) < 8


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"hop": 160', b'"hop": -16'),
        (b'"fft": 400', b'"fft": 402'),
        (b'"frames": 100', b'"frames": -10'),
        (b'"no_timestamps": 265', b'"no_timestamps": 965'),
        (b'"de": 260', b'"de": 960'),
        (b'"german": "de"', b'"german": "xx"'),
        (b'"never_first"', b'"never_fir5t"'),
    ],
)
def test_a_damaged_section_is_refused(plain, tmp_path, old, new):
    whole = (plain[1].checkpoint.parent / "model.bundle").read_bytes()
    assert whole.count(old) == 1
    (tmp_path / "x.bundle").write_bytes(whole.replace(old, new))
    with pytest.raises(trtmc.Error, match="damaged"):
        trtmc.load(tmp_path / "x.bundle")


def test_a_damaged_file_in_a_batch_is_named_and_the_others_are_kept(plain, tmp_path):
    model, good = plain[0], encode(babble(2))
    (tmp_path / "cut.wav").write_bytes(good[:-999])
    with pytest.raises(trtmc.BatchError) as failure:
        model.transcribe([tmp_path / "cut.wav", good, b"", good, tmp_path / "absent.wav"])
    alone = model.transcribe(good)
    assert failure.value.results == [None, alone, None, alone, None]
    assert "cut.wav: it is damaged or cut short" in failure.value.errors[0]


def test_progress_grows_to_each_whole_transcript(plain):
    seen = []
    recordings = [encode(babble(3)), encode(babble(0.5))]
    transcripts = plain[0].transcribe(recordings, on_progress=lambda *state: seen.append(state))
    for index, whole in enumerate(transcripts):
        states = [state[1:] for state in seen if state[0] == index]
        assert states[-1] == (whole, whole.duration)
        assert [done for _, done in states] == sorted({done for _, done in states})
        assert all(part.segments == whole.segments[: len(part.segments)] for part, _ in states)
    assert len(seen) >= 4


def test_threads_share_a_model(plain):
    recordings = [encode(babble(2, seed), format="FLAC") for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(plain[0].transcribe, recordings)) == plain[0].transcribe(recordings)


# ------------------------------------------------------------------------------------ real weights


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_segments(tmp_path, case, target):
    recordings = [speak(given["text"], given["voice"]) for given in case["inputs"]]
    paths = [tmp_path / f"{index}.wav" for index in range(len(recordings))]
    for path, samples in zip(paths, recordings, strict=True):
        path.write_bytes(encode(samples, subtype="FLOAT"))
    model = families.load(case["checkpoint"], tmp_path, target)
    reference = Reference(case["checkpoint"])
    transcripts = model.transcribe(paths)
    for given, path, samples, ours in zip(
        case["inputs"], paths, recordings, transcripts, strict=True
    ):
        reference.check(ours, samples)
        assert ours.language == given["language"]
        if given.get("translate"):
            options = {"translate": True, "timestamps": False}
            reference.check(model.transcribe(path, **options), samples, **options)

    # The last recording crosses a window's border.
    said, heard = words(case["inputs"][-1]["text"]), words(transcripts[-1].text)
    assert transcripts[-1].duration > 30
    assert heard[-3:] == said[-3:]
    edits = difflib.SequenceMatcher(None, said, heard, autojunk=False).get_opcodes()
    assert not [said[start:stop] for kind, start, stop, _, _ in edits if kind == "delete"]

    # The first is the same words however it is stored.
    text = case["inputs"][0]["text"]
    stereo = np.stack([speak(text, rate=44100) * gain for gain in (1, 0.5)], 1)
    files = [
        spoken_wav(text),
        encode(speak(text, rate=8000), 8000, subtype="PCM_U8"),
        encode(speak(text, rate=96000), 96000, "FLAC", "PCM_24"),
        encode(stereo, 44100, "MP3"),
    ]
    assert [words(ours.text) for ours in model.transcribe(files)] == [words(text)] * len(files)
