import pytest
from transformers import AutoConfig, AutoModelForImageTextToText, Qwen3_5ForCausalLM

from support import families
from support.checkpoints import VOCABULARY, save_tiny
from support.decoder_suite import SIZES, TOKENS, DecoderSuite
from support.manifests import manifests

HEADS = {
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "full_attention_interval": 2,
}
PUBLISHED = {
    "attn_output_gate": True,
    "output_gate_type": "swish",
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
SWITCHES = {
    "order-bias-kernel-tied-epsilon-yarn": {
        "layer_types": ["full_attention", "linear_attention"],
        "attention_bias": True,
        "linear_conv_kernel_dim": 3,
        "linear_num_key_heads": 4,
        "tie_word_embeddings": True,
        "rms_norm_eps": 0.1,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 32,
            "partial_rotary_factor": 0.5,
        },
    }
}
REFUSED = [
    ({"is_causal": False}, "is_causal"),
    ({"hidden_act": "gelu"}, "hidden_act"),
    ({"output_gate_type": "sigmoid"}, "output_gate_type"),
    ({"attn_output_gate": False}, "attn_output_gate"),
    ({"layer_types": ["linear_attention"]}, "1 layer_types"),
]
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 40,
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}


class TestQwen35(DecoderSuite):
    model, cases, sizes = Qwen3_5ForCausalLM, manifests(__file__), SIZES | HEADS
    published, switches, refused = PUBLISHED, SWITCHES, REFUSED
    # These norms add 1 to their weights.
    trained = (("dt_bias", -4), (("layernorm.weight", "_norm.weight", "model.norm.weight"), -1))

    @pytest.mark.parametrize("target", families.TARGETS)
    @pytest.mark.parametrize("kind", ["qwen3_5", "qwen3_5_moe"])
    def test_a_checkpoint_with_vision_gives_its_language_model(self, tmp_path, kind, target):
        tied = {"tie_word_embeddings": kind == "qwen3_5"}
        text = TOKENS | self.sizes | PUBLISHED | tied | (EXPERTS if "moe" in kind else {})
        vision = VISION | {"out_hidden_size": 64, "num_position_embeddings": 4, "patch_size": 2}
        config = AutoConfig.for_model(kind, text_config=text, vision_config=vision, **tied)
        folder = tmp_path / "tiny"
        whole = save_tiny(folder, AutoModelForImageTextToText.from_config, config)
        # A slow decay, as trained. With a fast one, the norm magnifies the rounding of any result
        # that nearly cancels, in the reference too.
        whole.model.language_model.layers[0].linear_attn.dt_bias.data -= 4
        whole.save_pretrained(folder)
        whole.config.vocab_size = VOCABULARY
        limits = families.thresholds(__file__, target)
        families.check_decoder(folder, tmp_path, target, limits, reference=whole)
