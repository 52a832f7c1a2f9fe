"""The tests that every plain decoder has, so that a family's own file is mostly its configs."""

import inspect
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import trtmc
from support import families
from support.checkpoints import BOS, EOS, VOCABULARY, edit_json, save_tiny

TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": EOS}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
"""Under the names that most configs use."""


def _shift_and_round(path, shifts, precision):
    """Rounded as a published checkpoint is, so that the reference has the bundle's weights."""
    tensors, dtype = load_file(path), {"fp16": torch.float16, "bf16": torch.bfloat16}[precision]
    for end, shift in shifts:
        found = {name: tensor + shift for name, tensor in tensors.items() if name.endswith(end)}
        assert found, end
        tensors |= found
    save_file({name: it.to(dtype) for name, it in tensors.items()}, path, {"format": "pt"})


class DecoderSuite:
    """A family's `Test...` class derives from this, and sets these attributes."""

    model = None
    """The class in transformers."""
    sizes = SIZES
    """The least that makes it tiny. Every other key has the default of transformers."""
    published = None
    """The real checkpoint's features, spelled as its config.json spells them."""
    switches = None
    """By name, changes to `published` that together cover every key that changes the maths."""
    refused = None
    """Pairs of a change to config.json, and what the error names."""
    half = None
    """Changes to `published` for half precision, if rounding would turn a near-tie."""
    trained = None
    """For half precision, if the random model magnifies rounding so that transformers' own run
    misses the limits: pairs of the end of a name, and what brings it to its trained range."""
    lacks = None
    """As `check_compiles` takes it."""
    cases = None
    """`manifests(__file__)`."""

    def pytest_generate_tests(self, metafunc):
        if "switch" in metafunc.fixturenames:
            metafunc.parametrize("switch", self.switches)
        if "change" in metafunc.fixturenames:
            names = [named for _, named in self.refused]
            metafunc.parametrize(("change", "named"), self.refused, ids=names)
        if "case" in metafunc.fixturenames:
            metafunc.parametrize("case", self.cases)

    def save(self, tmp_path, settings, model=None):
        """A checkpoint with the whole config that transformers writes today."""
        model = model or self.model
        config = model.config_class(**json.loads(json.dumps(TOKENS | self.sizes | settings)))
        save_tiny(tmp_path / "tiny", model, config)
        return tmp_path / "tiny"

    def publish(self, tmp_path, settings, model=None):
        """A checkpoint whose config.json has only the given keys."""
        folder, model = self.save(tmp_path, settings, model), model or self.model
        kind = {"model_type": model.config_class.model_type, "architectures": [model.__name__]}
        (folder / "config.json").write_text(json.dumps(kind | TOKENS | self.sizes | settings))
        return folder

    def check(self, folder, target=families.CPU):
        limits = families.thresholds(inspect.getfile(type(self)), target)
        families.check_decoder(folder, folder.parent, target, limits)

    @pytest.mark.parametrize("target", families.TARGETS)
    def test_the_published_features_match_transformers(self, tmp_path, target):
        self.check(self.publish(tmp_path, self.published), target)

    @pytest.mark.parametrize("target", families.TARGETS)
    def test_each_config_switch_matches_transformers(self, tmp_path, switch, target):
        self.check(self.save(tmp_path, self.published | self.switches[switch]), target)

    @pytest.mark.parametrize("target", families.HALF_TARGETS)
    def test_half_precision_matches_transformers(self, tmp_path, target):
        folder = self.publish(tmp_path, self.published | (self.half or {}))
        if self.trained:
            _shift_and_round(folder / "model.safetensors", self.trained, target["precision"])
        self.check(folder, target)

    def test_the_defaults_match_transformers_from_raw_text(self, tmp_path):
        folder = self.publish(tmp_path, {})
        self.check(folder)
        case = {"checkpoint": folder, "inputs": ["Why is the sky blue?", "Hi"], "max_new_tokens": 4}
        families.check_greedy_tokens(case, tmp_path, families.CPU)

    def test_compiles_for_every_gpu_backend(self, tmp_path):
        folder = self.publish(tmp_path, self.published | self.one_layer())
        limits = {"max_batch_size": 1, "max_sequence_length": 32}
        families.check_compiles(folder, tmp_path, lacks=self.lacks, **limits)

    def one_layer(self):
        return {
            key: 1 for key in ("num_hidden_layers", "n_layer", "num_layers") if key in self.sizes
        }

    def test_what_is_not_implemented_fails_the_build_by_name(self, tmp_path, change, named):
        folder = self.publish(tmp_path, self.published)
        edit_json(folder / "config.json", **change)
        with pytest.raises(trtmc.Error, match=named):
            trtmc.build(folder, tmp_path / "x.bundle")
        assert not (tmp_path / "x.bundle").exists()

    @pytest.mark.parametrize("target", families.TARGETS)
    def test_real_checkpoint_gives_transformers_greedy_tokens(self, tmp_path, case, target):
        families.check_greedy_tokens(case, tmp_path, target)
