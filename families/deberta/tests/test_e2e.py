import json

from transformers import AutoTokenizer

from support import encoder_suite, families, text_tasks
from support.checkpoints import OLD_TRANSFORMERS, byte_tokenizer, edit_json
from support.manifests import manifests

# Version 3's features, as its config.json spells them.
TINY = encoder_suite.SIZES | {
    "relative_attention": True,
    "position_biased_input": False,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 16,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
}
FIRST = {"prefix": "Deberta"}
NEW_HEAD = {} if OLD_TRANSFORMERS else {"legacy": False}
ABSOLUTE = {"relative_attention": False, "position_biased_input": True, "type_vocab_size": 2}
SWITCHES = {
    "version-3": ("text-classification", {}),
    "version-2": ("encoding", {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "own-keys": ("token-classification", {"share_att_key": False, "norm_rel_ebd": "none"}),
    "c2p": ("question-answering", {"pos_att_type": ["c2p"], "position_buckets": -1}),
    "p2c": ("fill-mask", NEW_HEAD | {"pos_att_type": "p2c", "layer_norm_eps": 0.1}),
    "first-near": ("reranking", FIRST | {"max_relative_positions": 7, "pooler_hidden_act": "tanh"}),
    "first-absolute": ("fill-mask", FIRST | ABSOLUTE | {"embedding_size": 24}),
}
REFUSED = {
    "conv_groups": 2,
    "conv_kernel_size": 2,
    "pos_att_type": "c2p|p2p",
    "position_buckets": 1,
    "talking_head": True,
}


class TestDeberta(encoder_suite.EncoderSuite):
    file = __file__
    tiny, switches, refused, cases = TINY, SWITCHES, REFUSED, manifests(__file__)

    def save(self, tmp_path, task="encoding", prefix="DebertaV2", **switches):
        folder = text_tasks.save(tmp_path / "tiny", prefix, TINY | switches, task)
        edit_json(folder / "config.json", pos_att_type=(TINY | switches)["pos_att_type"])
        return folder

    def publish_tokenizer(self, folder):
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
        encoder_suite.keep_only_sentencepiece(folder, "spm.model", special, vocab_type="spm")

    def test_the_first_version_builds_from_a_vocabulary_and_its_merges(self, tmp_path):
        folder = self.save(tmp_path, **FIRST)
        letters = [token for token in byte_tokenizer().get_vocab() if token.isascii()]
        tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", "Ġ", "Ġc", *sorted(letters)]
        (folder / "tokenizer.json").unlink()
        (folder / "tokenizer_config.json").write_text("{}")
        (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        (folder / "merges.txt").write_text("#version: 0.2\nĠ c\n", encoding="utf-8")
        inputs = ["A cat sat. " * 12, text_tasks.PAIR]
        text_tasks.check(folder, "encoding", tmp_path, families.CPU, __file__, inputs)

    def test_the_published_buckets_hold_beyond_the_trained_length(self, tmp_path):
        sizes = {"position_buckets": 256, "max_position_embeddings": 512, "num_hidden_layers": 1}
        folder, text = self.save(tmp_path, **sizes), text_tasks.SENTENCE * 20
        assert 600 < len(AutoTokenizer.from_pretrained(folder)(text).input_ids) <= 700
        target = families.CPU | {"max_sequence_length": 700}
        text_tasks.check(folder, "encoding", tmp_path, target, __file__, [text])
