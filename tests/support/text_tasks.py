"""The comparisons of a text encoder's tasks with transformers and sentence-transformers."""

import string
import warnings

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast, pipeline
from transformers.pipelines import AggregationStrategy

import trtmc
from support import families
from support.checkpoints import save_tiny

_LETTERS = string.ascii_letters + "žéü"
_TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *".,?", *_LETTERS]
_TOKENS += [f"##{letter}" for letter in _LETTERS]
LIMIT = 160
TINY = {"vocab_size": len(_TOKENS), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
"""The config keys that go with `letter_tokenizer`."""

SENTENCE = "Zoé saw 🙂 in Kyüshü, and Ann Lee did not. "
TEXTS = ["A cat.", "", SENTENCE * 4, "A [PAD] in the [PAD] text"]
PAIR = ("Who sat?", "A cat did.")
AGGREGATIONS = ["none", "simple", "first", "average", "max"]
_TAGS = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "X-RAY"]))

# For each task: how its class's name ends, the config that it needs, and inputs.
HEADS = {
    "text-classification": ("ForSequenceClassification", {"num_labels": 3}, [*TEXTS, PAIR]),
    "reranking": (
        "ForSequenceClassification",
        {"num_labels": 1},
        [{"query": "Who sat?", "documents": ["A cat did.", SENTENCE * 9, "No."]}],
    ),
    "token-classification": ("ForTokenClassification", {"id2label": _TAGS}, TEXTS),
    "question-answering": (
        "ForQuestionAnswering",
        {},
        [{"question": "Who?", "context": text} for text in ("Ann.", SENTENCE, SENTENCE * 9)],
    ),
    "fill-mask": ("ForMaskedLM", {}, ["A [MASK].", f"[MASK] {SENTENCE * 3} [MASK][MASK]"]),
}


def letter_tokenizer(types=False):
    """WordPiece with a token for each letter. With `types`, a pair's second text has type 1."""
    vocabulary = {token: index for index, token in enumerate(_TOKENS)}
    steps = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    steps.normalizer, steps.decoder = normalizers.NFC(), decoders.WordPiece()
    steps.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    steps.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return PreTrainedTokenizerFast(
        tokenizer_object=steps,
        model_max_length=LIMIT,
        model_input_names=["input_ids", *["token_type_ids"] * types, "attention_mask"],
        **{f"{token[1:-1].lower()}_token": token for token in _TOKENS[:5]},
    )


def save(folder, prefix, settings, task, tokenizer=None):
    """A tiny checkpoint of transformers' classes `prefix...`, with the head of `task`."""
    suffix, needed, _ = HEADS.get(task, ("Model", {}, []))
    config = getattr(transformers, f"{prefix}Config")(**TINY | needed | settings)
    tokenizer = tokenizer or letter_tokenizer(getattr(config, "type_vocab_size", 1) > 1)
    save_tiny(folder, getattr(transformers, prefix + suffix), config, tokenizer)
    return folder


def check(folder, task, tmp_path, target, test_file, inputs=None):
    """Builds a checkpoint, whose default task must be `task`, and compares it. Gives the model."""
    model = families.load(folder, tmp_path, target)
    assert model.tasks[0] == task
    inputs = inputs or (HEADS[task][2] if task in HEADS else [*TEXTS, PAIR])
    limits, exact = families.thresholds(test_file, target), target["precision"] == "fp32"
    with torch.no_grad():
        CHECKS[task](model, str(folder), inputs, limits, exact)
    return model


def check_manifest(case, tmp_path, target, test_file):
    """An input {"repeat": n, ...} has its last text repeated, to go beyond the model's limit."""

    def expand(item):
        if isinstance(item, str):
            return item
        *_, last = kept = {key: value for key, value in item.items() if key != "repeat"}
        kept[last] = kept[last] * item.get("repeat", 1)
        return kept.get("text", kept)

    inputs = [*map(expand, case["inputs"])]
    check(case["checkpoint"], case["task"], tmp_path, target, test_file, inputs)


def _network(checkpoint, suffix=""):
    auto = getattr(transformers, f"AutoModel{suffix}")
    network = auto.from_pretrained(checkpoint, dtype=torch.float32)
    return network, AutoTokenizer.from_pretrained(checkpoint)


def _close(ours, reference, limits):
    """For scores and short rows of logits, where an angle says little."""
    if len(reference) or len(ours):
        families.assert_within(ours, reference, {"max_abs_error": limits["max_abs_error"]})


def _by_index(predictions):
    return [found.score for found in sorted(predictions, key=lambda found: found.index)]


def _texts(item):
    return item if isinstance(item, tuple) else (item,)


def _check_encoding(model, checkpoint, inputs, limits, exact):
    network, tokenizer = _network(checkpoint)
    for item, result in zip(inputs, model.encode(inputs), strict=True):
        encoded = tokenizer(*_texts(item), return_tensors="pt")
        assert result.token_ids == encoded["input_ids"][0].tolist()
        families.assert_within(result.hidden_states, network(**encoded)[0][0], limits)


def _check_embedding(model, checkpoint, inputs, limits, exact):
    library = pytest.importorskip("sentence_transformers")
    expected = library.SentenceTransformer(checkpoint, device="cpu").encode(inputs)
    with warnings.catch_warnings(action="ignore", category=trtmc.TruncationWarning):
        families.assert_within(model.embed(inputs), expected, limits)


def _check_classification(model, checkpoint, inputs, limits, exact):
    network, tokenizer = _network(checkpoint, "ForSequenceClassification")
    reference = pipeline("text-classification", network, tokenizer=tokenizer, device="cpu")
    with warnings.catch_warnings(action="ignore", category=trtmc.TruncationWarning):
        results = model.classify(inputs, top_k=0), model.classify(inputs, top_k=0, logits=True)
    for item, found, logits in zip(inputs, *results, strict=True):
        given = dict(zip(("text", "text_pair"), _texts(item), strict=False))
        encoded = tokenizer(**given, truncation=True, return_tensors="pt")
        _close(_by_index(logits), network(**encoded).logits[0], limits)
        expected = reference(given, top_k=None, truncation=True)
        _close([p.score for p in found], [p["score"] for p in expected], limits)
        if exact:
            assert [p.label for p in found] == [p["label"] for p in expected]


def _check_reranking(model, checkpoint, inputs, limits, exact):
    reference = pytest.importorskip("sentence_transformers").CrossEncoder(checkpoint, device="cpu")
    for item in inputs:
        expected = reference.predict([(item["query"], text) for text in item["documents"]])
        with warnings.catch_warnings(action="ignore", category=trtmc.TruncationWarning):
            _close(model.rerank(item["query"], item["documents"]), expected, limits)


def _windows(tokenizer, texts, length, overlap):
    """Each window's inputs, its rows of the last text, and which tokens of that text they are."""
    whole = tokenizer(*texts)  # tokenizers 0.23.2 gives only the first overflowing window
    is_last = np.array([text == len(texts) - 1 for text in whole.sequence_ids()])
    places, room = np.flatnonzero(is_last), length - (~is_last).sum()
    for first in range(0, max(len(places) - overlap, 1), room - overlap):
        tokens = np.arange(first, min(first + room, len(places)))
        kept = np.sort([*np.flatnonzero(~is_last), *places[tokens]])
        inputs = {key: torch.tensor([whole[key]])[:, kept] for key in tokenizer.model_input_names}
        yield inputs, np.flatnonzero(is_last[kept]), tokens


def _entities(reference, text, aggregation):
    """The pipeline's. For long text, each token has the logits of the window it is deepest in."""
    tokenizer = reference.tokenizer
    whole = tokenizer(
        text, return_tensors="pt", return_offsets_mapping=True, return_special_tokens_mask=True
    )
    length = tokenizer.model_max_length
    if whole["input_ids"].shape[1] <= length:
        return reference(text, aggregation_strategy=aggregation)
    best = {}
    for inputs, rows, tokens in _windows(tokenizer, [text], length, min(128, length // 4)):
        for token, values in zip(tokens, reference.model(**inputs).logits[0, rows], strict=True):
            depth = min(token - tokens[0], tokens[-1] - token)
            if token not in best or depth >= best[token][0]:
                best[token] = depth, values
    logits = torch.zeros(*whole["input_ids"].shape, reference.model.num_labels)
    logits[whole["special_tokens_mask"] == 0] = torch.stack([row for _, row in best.values()])
    strategy = AggregationStrategy(aggregation)
    return reference.postprocess([{**whole, "logits": logits, "sentence": text}], strategy)


def _check_tags(model, checkpoint, inputs, limits, exact):
    network, tokenizer = _network(checkpoint, "ForTokenClassification")
    reference = pipeline("token-classification", network, tokenizer=tokenizer, device="cpu")
    compared = 0
    for aggregation in AGGREGATIONS if exact else ["none"]:
        for text, found in zip(inputs, model.tag(inputs, aggregation=aggregation), strict=True):
            with warnings.catch_warnings(action="ignore"):  # it warns of its own rule for words
                entities = _entities(reference, text, aggregation)
            expected = {
                (e["start"], e["end"], e.get("entity_group") or e["entity"]): e for e in entities
            }
            assert [e.text for e in found] == [text[e.start : e.end] for e in found]
            if exact:
                assert [(e.start, e.end, e.label) for e in found] == [
                    (e["start"], e["end"], e.get("entity_group") or e["entity"]) for e in entities
                ]
                _close([e.score for e in found], [e["score"] for e in entities], limits)
            else:  # a token's label may change at a near-tie, but not where it is clear
                ours = {(e.start, e.end, e.label): e.score for e in found}
                clear = [key for key, entity in expected.items() if entity["score"] > 0.6]
                assert set(clear) <= set(ours)
                both = sorted(set(ours) & set(expected))
                _close(
                    [ours[key] for key in both], [expected[key]["score"] for key in both], limits
                )
            compared += len(found)
    assert compared


def answers(network, tokenizer, question, context, longest=15, allow_no_answer=False):
    """{(start, end): score}, best first, decoded as transformers 4's pipeline did."""
    whole = tokenizer(question, context)
    words = [whole.word_ids()[i] for i, text in enumerate(whole.sequence_ids()) if text == 1]
    spans = {word: whole.word_to_chars(word, sequence_index=1) for word in set(words)}
    length = min(384, tokenizer.model_max_length)
    scores, nothing = {}, []
    for inputs, rows, tokens in _windows(
        tokenizer, [question, context], length, min(128, length // 2)
    ):
        output = network(**inputs)
        starts, ends = (x[0, [0, *rows]].softmax(0).detach().numpy() for x in output[:2])
        nothing.append(starts[0] * ends[0])
        products = np.tril(np.triu(np.outer(starts[1:], ends[1:])), longest - 1)
        for i, j in zip(*products.nonzero(), strict=True):
            span = spans[words[tokens[i]]].start, spans[words[tokens[j]]].end
            scores[span] = max(scores.get(span, 0), products[i, j])
    if allow_no_answer:
        scores[0, 0] = min(nothing)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def check_answers(found, expected, context, count, tolerance):
    """Each has its span's score, and none with a better one was left out."""
    assert [a.text for a in found] == [context[a.start : a.end] for a in found]
    assert len({(a.start, a.end) for a in found}) == len(found)
    for reference in [expected[a.start, a.end] for a in found], [*expected.values()][:count]:
        # A score is a product of two softmaxes, so an error in the logits is a ratio.
        _close(np.log([a.score for a in found]), np.log(reference), {"max_abs_error": tolerance})


def _check_answers(model, checkpoint, inputs, limits, exact):
    network, tokenizer = _network(checkpoint, "ForQuestionAnswering")
    for item in inputs:
        found, expected = model.answer(**item, top_k=4), answers(network, tokenizer, **item)
        check_answers(found, expected, item["context"], 4, 2 * limits["max_abs_error"])


def _check_masks(model, checkpoint, inputs, limits, exact):
    network, tokenizer = _network(checkpoint, "ForMaskedLM")
    reference = pipeline("fill-mask", network, tokenizer=tokenizer, device="cpu")
    results = model.fill_mask(inputs), model.fill_mask(inputs, top_k=0, logits=True)
    for text, masks, logits in zip(inputs, *results, strict=True):
        encoded = tokenizer(text, return_tensors="pt")
        expected = network(**encoded).logits[encoded["input_ids"] == tokenizer.mask_token_id]
        # A trained model's logits reach 60, so its error is taken relative to their size.
        scale = max(1, expected.abs().max().item() / 4)
        families.assert_within(
            np.array([*map(_by_index, logits)]) / scale, expected / scale, limits
        )
        best = reference(text)
        for found, row in zip(masks, best if len(expected) > 1 else [best], strict=True):
            _close([p.score for p in found], [p["score"] for p in row], limits)
            if exact:
                ours = [(p.index, p.label) for p in found]
                assert ours == [(p["token"], p["token_str"]) for p in row]


CHECKS = {
    "embedding": _check_embedding,
    "encoding": _check_encoding,
    "fill-mask": _check_masks,
    "question-answering": _check_answers,
    "reranking": _check_reranking,
    "text-classification": _check_classification,
    "token-classification": _check_tags,
}
