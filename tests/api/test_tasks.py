"""How each task takes Python values and reports failures. Its family tests its numbers."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import trtmc
from support import task_bundles
from support.audio import RATE, babble, encode
from support.images import encoded, picture

LONG = "Ann saw a cat. " * 40


@pytest.fixture
def load(tmp_path_factory):
    return lambda name: trtmc.load(task_bundles.bundle(tmp_path_factory, name), threads=1)


def test_one_input_gives_one_result_and_a_list_gives_a_list(load):
    for task, method, text in [
        ("text-classification", "classify", "A cat."),
        ("token-classification", "tag", "Zoé saw Ann in Kyüshü."),
        ("fill-mask", "fill_mask", "A [MASK]."),
    ]:
        call = getattr(load(task), method)
        assert call(text)
        assert call([text]) == call(iter([text])) == [call(text)]
        assert call([]) == []


def test_a_failed_input_is_named_and_the_other_results_are_kept(load):
    model = load("fill-mask")
    with pytest.raises(trtmc.BatchError, match="1 of 2 inputs failed") as caught:
        model.fill_mask(["No mask.", "A [MASK]."])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.results == [None, model.fill_mask("A [MASK].")]
    with pytest.raises(trtmc.Error) as alone:
        model.fill_mask("No mask.")
    assert type(alone.value) is trtmc.Error
    assert error.errors == {0: str(alone.value)}


def test_cut_text_warns_at_the_callers_line(load):
    with pytest.warns(trtmc.TruncationWarning, match=r"inputs at \[1\]") as classified:
        load("text-classification").classify(["A cat.", LONG])
    with pytest.warns(trtmc.TruncationWarning, match=r"inputs at \[0\]") as scored:
        load("reranking").rerank("Who?", [LONG, "A cat."])
    assert classified[0].filename == scored[0].filename == __file__


def test_rerank_takes_a_query_with_documents_or_pairs(load):
    model, documents = load("reranking"), ["A cat.", "Ann did."]
    scores = model.rerank("Who?", documents)
    assert (scores.dtype, scores.shape) == (np.float32, (2,))
    assert scores[0] != scores[1]
    np.testing.assert_array_equal(model.rerank([("Who?", one) for one in documents]), scores)
    with pytest.raises(trtmc.UsageError, match="a list of pairs"):
        model.rerank("Who?")


def test_answer_repeats_a_single_question_or_context(load):
    model, contexts = load("question-answering"), ["Ann saw a cat.", "Lee did not."]
    assert model.answer("Who?", contexts) == model.answer(["Who?", "Who?"], contexts)
    assert model.answer(["Who?"], contexts[0]) == [model.answer("Who?", contexts[0])]
    with pytest.raises(trtmc.UsageError, match="3 questions and 2 contexts"):
        model.answer(["Who?"] * 3, contexts)


def test_every_form_of_an_image_gives_the_same_features(load, tmp_path):
    model, upright = load("image-classification"), picture(30, 20)
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "turned.png"
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    pixels = np.asarray(upright)
    expected = model.extract_features(pixels).vector
    with Image.open(path) as turned:
        strided = np.asfortranarray(pixels)
        for form in (path, str(path), path.read_bytes(), turned, upright.convert("RGBA"), strided):
            np.testing.assert_array_equal(model.extract_features(form).vector, expected)
    stacked = model.extract_features(np.stack([pixels[::-1], pixels]), hidden_states=True)
    np.testing.assert_allclose(stacked[1].vector, expected, atol=1e-5)
    assert stacked[0].hidden_states.shape == (5, 32)
    assert model.extract_features(pixels).hidden_states is None


def test_a_16_bit_pillow_image_is_scaled_as_its_file_is(load):
    model, values = load("image-classification"), np.arange(400, dtype=np.uint16) * 160
    file = encoded(Image.fromarray(values.reshape(20, 20)), "PNG")
    assert model.classify(Image.open(io.BytesIO(file))) == model.classify(file)


def test_a_damaged_image_is_named(load, tmp_path):
    model, good = load("image-classification"), picture(20, 20)
    (tmp_path / "bad.png").write_bytes(b"not an image")
    with pytest.raises(trtmc.BatchError) as caught:
        model.classify([good, tmp_path / "bad.png"])
    assert caught.value.results == [model.classify(good), None]
    assert "bad.png" in caught.value.errors[1]


def said(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Hi"}]}]


def test_images_in_messages_and_beside_them_keep_their_order(load, tmp_path):
    model, first, second = load("image-chat"), picture(24, 24), picture(24, 24, seed=1)
    second.save(tmp_path / "second.png")
    empty, named = {"type": "image"}, {"type": "image", "path": tmp_path / "second.png"}
    expected = model.answer_logits("Hi", [1], images=[first, second])
    assert np.abs(model.answer_logits("Hi", [1], images=[second, first]) - expected).max() > 1e-3
    inside = said({"type": "image", "image": first}, named)
    np.testing.assert_array_equal(model.answer_logits(inside, [1]), expected)
    mixed = model.answer_logits(said(empty, named), [1], images=first)
    np.testing.assert_array_equal(mixed, expected)
    assert inside[0]["content"][1] is named

    prompts = [said(named), inside, "Hi"]
    together = model.generate_batch(prompts, max_new_tokens=6)
    alone = [model.generate(prompt, max_new_tokens=6) for prompt in prompts]
    assert [one.token_ids for one in together] == [one.token_ids for one in alone]


def test_every_form_of_audio_gives_the_same_transcript(load, tmp_path):
    model, samples = load("transcription"), babble(2.5)
    (tmp_path / "a.wav").write_bytes(encode(samples, subtype="FLOAT"))
    expected = model.transcribe(tmp_path / "a.wav")
    assert expected.text
    assert model.transcribe([(tmp_path / "a.wav").read_bytes()]) == [expected]
    for form in (samples, samples.tolist(), np.float64(np.stack([samples, samples], 1))):
        assert model.transcribe(form, sample_rate=RATE) == expected


def test_progress_is_reported_and_its_exception_ends_the_call(load):
    model, samples, calls = load("transcription"), babble(2.5), []
    whole = model.transcribe(samples, sample_rate=RATE, on_progress=lambda *a: calls.append(a))
    assert calls[-1] == (0, whole, 2.5)
    assert 0 < calls[0][2] <= 1
    assert all(whole.text.startswith(so_far.text) for _, so_far, _ in calls)
    with pytest.raises(ZeroDivisionError):
        model.transcribe(samples, sample_rate=RATE, on_progress=lambda *_: 1 / 0)
    assert model.transcribe(samples, sample_rate=RATE) == whole


def test_every_form_of_a_series_gives_the_same_forecast(load):
    model, values = load("forecasting"), np.array([3, np.nan, 5, 4, 8, 1e6])
    expected = model.forecast(values, horizon=3, quantiles=[0.9, 0.5])
    assert (expected.quantiles, expected.values.shape) == ([0.9, 0.5], (2, 3))
    for form in ([3, None, 5, 4, 8, 1e6], np.float32(values), np.ma.masked_invalid(values)):
        result = model.forecast(form, horizon=3, quantiles=np.array([0.9, 0.5]))
        np.testing.assert_array_equal(result.values, expected.values)
    for batch in (np.stack([values[::-1], values]), [[1, 2], values]):
        result = model.forecast(batch, horizon=3, quantiles=[0.9, 0.5])[1]
        np.testing.assert_allclose(result.values, expected.values, rtol=1e-4)


def test_a_table_is_not_read_as_its_column_labels(load):
    pandas = pytest.importorskip("pandas")
    model, numbers = load("forecasting"), pandas.DataFrame([[3.0, 1], [5, 2], [4, 9]])
    expected = model.forecast([3, 5, 4]).values
    np.testing.assert_array_equal(model.forecast(numbers[0]).values, expected)
    with pytest.raises(trtmc.UsageError, match="the series is a table"):
        model.forecast(numbers)
    with pytest.raises(trtmc.UsageError, match="the input is a table"):
        load("text-classification").classify(pandas.DataFrame({"text": ["A cat."]}))


URL = "https://example.invalid/cat.png"
PIXELS, SAMPLES = np.zeros((4, 4, 3), np.uint8), np.zeros(100, np.float32)


@pytest.mark.parametrize(
    ("name", "call", "cause"),
    [
        ("text-classification", lambda m: m.classify("a", top_k=-1), "top_k is -1"),
        ("token-classification", lambda m: m.tag("a", aggregation="last"), "one of none, simple"),
        ("token-classification", lambda m: m.tag(["a", 1]), r"texts\[1\] is 1"),
        ("image-classification", lambda m: m.classify(np.float32(PIXELS)), "expected uint8"),
        ("image-classification", lambda m: m.classify(PIXELS.T), r"\[3, 4, 4\]"),
        ("image-classification", lambda m: m.classify(URL), "no URL"),
        ("image-chat", lambda m: m.generate(said({"type": "image", "url": URL})), "no URL"),
        ("image-chat", lambda m: m.generate(said({"type": "image", "src": "a"})), '"path"'),
        (
            "image-chat",
            lambda m: m.generate(said({"type": "image", "image": PIXELS}), images=PIXELS),
            "own part",
        ),
        ("transcription", lambda m: m.transcribe(SAMPLES), "give sample_rate"),
        ("transcription", lambda m: m.transcribe("a.wav", sample_rate=1), "only with arrays"),
        ("transcription", lambda m: m.transcribe(np.int16(SAMPLES), sample_rate=1), "int16"),
        ("transcription", lambda m: m.transcribe(SAMPLES.reshape(2, 50), sample_rate=1), "shape"),
        ("forecasting", lambda m: m.forecast(["1", "2"]), "expected numbers"),
        ("forecasting", lambda m: m.forecast([1, 2], quantiles=0.5), "a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_is_refused_by_name(load, name, call, cause):
    with pytest.raises(trtmc.UsageError, match=cause):
        call(load(name))
