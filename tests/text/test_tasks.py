"""What the tasks of text encoders do beyond each family's layers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import trtmc
from support import text_tasks
from support.checkpoints import edit_json
from support.small_tokenizers import small_tokenizer
from support.text_tasks import LIMIT, SENTENCE

TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": LIMIT,
}
TOLERANCE = 1e-4


def save(tmp_path, task, tokenizer=None, **settings):
    return text_tasks.save(tmp_path / "tiny", "Bert", TINY | settings, task, tokenizer)


def load(folder, **options):
    return trtmc.load(trtmc.build(folder, folder.parent / "x.bundle", **options), threads=1)


@torch.no_grad()
def compare(folder, task, inputs=None):
    model, inputs = load(folder), inputs or text_tasks.HEADS[task][2]
    text_tasks.CHECKS[task](model, str(folder), inputs, {"max_abs_error": TOLERANCE}, True)
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {"problem_type": "regression"},
        {"problem_type": "regression", "num_labels": 1},
        {"problem_type": "multi_label_classification"},
        {"num_labels": 1},
        {"num_labels": 2},
    ],
    ids=str,
)
def test_classes_are_scored_as_the_pipeline_scores_them(tmp_path, settings):
    folder = save(tmp_path, "text-classification", **settings)
    compare(folder, "text-classification", ["A cat.", SENTENCE * 9, (SENTENCE * 3, SENTENCE * 4)])


@pytest.mark.parametrize(
    "settings",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
    ],
    ids=["old", "new"],
)
def test_a_reranker_has_its_stored_activation(tmp_path, settings):
    folder = save(tmp_path, "reranking")
    edit_json(folder / "config.json", **settings)
    compare(folder, "reranking")


def test_a_saved_cross_encoder_keeps_its_activation_prompt_and_length(tmp_path):
    CrossEncoder(
        str(save(tmp_path, "reranking")),
        device="cpu",
        activation_fn=torch.nn.Identity(),
        max_length=40,
        prompts={"query": "Find, "},
        default_prompt_name="query",
    ).save(str(tmp_path / "saved"), create_model_card=False)
    assert compare(tmp_path / "saved", "reranking").tasks[0] == "reranking"


def test_an_unknown_activation_leaves_out_reranking_by_name(tmp_path):
    folder = save(tmp_path, "reranking")
    edit_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Softsign")
    assert load(folder).tasks == ("text-classification", "encoding", "embedding")
    with pytest.raises(trtmc.Error, match="Softsign"):
        load(folder, task="reranking")


@pytest.mark.parametrize("head", [*dict.fromkeys(head for head, *_ in text_tasks.HEADS.values())])
def test_a_head_that_was_not_saved_leaves_the_encoder(tmp_path, head):
    folder = save(tmp_path, "encoding")
    edit_json(folder / "config.json", architectures=[f"Bert{head}"])
    assert compare(folder, "encoding", ["A cat."]).tasks == ("encoding", "embedding")


def test_asking_for_a_head_that_was_not_saved_names_the_tensor(tmp_path):
    folder = save(tmp_path, "encoding")
    edit_json(folder / "config.json", architectures=["BertForQuestionAnswering"])
    with pytest.raises(trtmc.Error, match=r"no tensor qa_outputs\.weight"):
        load(folder, task="question-answering")


def test_a_head_of_another_class_is_not_taken_for_the_usual_one(tmp_path):
    folder = save(tmp_path, "text-classification")
    edit_json(folder / "config.json", architectures=["MeanPooledForSequenceClassification"])
    assert load(folder).tasks == ("encoding", "embedding")


def test_a_sentence_model_embeds_by_default_whatever_head_its_config_names(tmp_path):
    folder = tmp_path / "saved"
    SentenceTransformer(str(save(tmp_path, "encoding")), device="cpu").save(
        str(folder), create_model_card=False
    )
    edit_json(folder / "config.json", architectures=["BertForMaskedLM"])
    assert compare(folder, "embedding", ["A cat."]).tasks == ("embedding", "encoding")


def test_old_names_of_norms_are_read_in_the_head_too(tmp_path):
    folder = save(tmp_path, "fill-mask")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    expected = compare(folder, "fill-mask").fill_mask("A [MASK].")
    save_file(old, folder / "model.safetensors")
    assert load(folder).fill_mask("A [MASK].") == expected


def test_the_tied_table_is_stored_once(tmp_path):
    folder = save(tmp_path, "fill-mask", vocab_size=20000)
    size = trtmc.build(folder, tmp_path / "x.bundle").stat().st_size
    assert 1 < size / (20000 * TINY["hidden_size"] * 4) < 1.2


def test_more_masks_than_one_call_holds_match_from_several_threads(tmp_path):
    folder, texts = save(tmp_path, "fill-mask"), ["a [MASK] " * count for count in (40, 1, 70)]
    expected, fresh = compare(folder, "fill-mask", texts), load(folder)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fresh.fill_mask, texts)) == [*map(expected.fill_mask, texts)]


def test_a_text_that_cannot_be_filled_is_named_and_the_others_are_kept(tmp_path):
    model = load(save(tmp_path, "fill-mask"))
    with pytest.raises(trtmc.BatchError) as raised:
        model.fill_mask(["A cat.", "A [MASK].", "[MASK] " * LIMIT])
    assert "has no [MASK]" in raised.value.errors[0]
    assert "at most 160 tokens and the input has 162" in raised.value.errors[2]
    assert raised.value.results == [None, model.fill_mask("A [MASK]."), None]


def test_tagging_reads_all_of_a_text_around_and_beyond_the_limit(tmp_path):
    texts = ["ab " * 79 + "c" * extra for extra in (0, 1)] + [SENTENCE * 12, "ab " * 138]
    compare(save(tmp_path, "token-classification"), "token-classification", texts)


@pytest.mark.parametrize("style", ["roberta", "unigram"])
@pytest.mark.parametrize("task", ["token-classification", "question-answering"])
def test_words_are_the_references_with_other_kinds_of_tokenizer(tmp_path, task, style):
    tokenizer = small_tokenizer(style, model_max_length=LIMIT, pad_token="</s>", unk_token="<unk>")
    compare(save(tmp_path, task, tokenizer, vocab_size=len(tokenizer)), task)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("reader"), "question-answering")
    network = AutoModelForQuestionAnswering.from_pretrained(folder)
    return load(folder), network, AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("longest", [1, 4, 2**31 - 1])
@pytest.mark.parametrize("context", ["Ann Lee", SENTENCE * 6])
def test_every_answer_and_no_answer_have_the_references_scores(reader, context, longest):
    model, *reference = reader
    expected = text_tasks.answers(*reference, "Who?", context, min(longest, LIMIT), True)
    options = {"top_k": 10**6, "max_answer_tokens": longest, "allow_no_answer": True}
    found = model.answer("Who?", context, **options)
    text_tasks.check_answers(found, expected, context, len(expected), TOLERANCE)


def test_a_long_question_leaves_no_word_of_the_context_unread(reader):
    found = reader[0].answer("a " * (LIMIT - 4), "b c d e f", top_k=9)
    assert sorted(answer.text for answer in found) == [*"bcdef"]


@pytest.mark.parametrize(
    ("question", "context", "options", "message"),
    [
        ("", "A cat.", {}, "the question is empty"),
        ("Who?", " ", {}, "the context is empty"),
        ("a " * (LIMIT - 3), "A cat.", {}, "at most 160 tokens and the question alone has 160"),
        ("Who?", "A cat.", {"top_k": 0}, "top_k is 0"),
        ("Who?", "A cat.", {"max_answer_tokens": 0}, "max_answer_tokens is 0"),
    ],
    ids=range(5),
)
def test_a_question_that_cannot_be_answered_is_explained(
    reader, question, context, options, message
):
    with pytest.raises(trtmc.Error, match=message):
        reader[0].answer(question, context, **options)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"softmax"', '"softmin"'), ('"LABEL_1", ', " " * 11), ('"labels"', '"babels"')],
)
def test_damaged_settings_are_refused(tmp_path, old, new):
    path = trtmc.build(save(tmp_path, "text-classification"), tmp_path / "x.bundle")
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(trtmc.Error, match="damaged"):
        trtmc.load(path).classify("A cat.")
