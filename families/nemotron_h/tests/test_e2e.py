import math

import torch
from safetensors.torch import load_file, save_file
from transformers import NemotronHForCausalLM

from support.decoder_suite import DecoderSuite
from support.manifests import manifests

SIZES = {
    "hidden_size": 48,
    "intermediate_size": 88,
    "hybrid_override_pattern": "M*-M",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "mamba_num_heads": 8,
    "mamba_head_dim": 10,
    "chunk_size": 16,
    "max_position_embeddings": 128,
}
PUBLISHED = {"n_groups": 2, "ssm_state_size": 16, "time_step_limit": [0.0, math.inf]}
EXPERTS = {
    "hybrid_override_pattern": "ME*",
    "n_routed_experts": 6,
    "moe_intermediate_size": 24,
    "moe_shared_expert_intermediate_size": 40,
}
SWITCHES = {
    "biases-kernel-activations-epsilon": {
        "use_bias": True,
        "mlp_bias": True,
        "mamba_conv_bias": False,
        "mamba_d_conv": 3,
        "mamba_n_groups": 4,
        "mamba_hidden_act": "gelu",
        "mlp_hidden_act": "silu",
        "layer_norm_epsilon": 0.1,
    },
    "experts": EXPERTS | {"routed_scaling_factor": 2.5},
    "latent-grouped-biased-experts": EXPERTS
    | {"moe_latent_size": 32, "n_group": 2, "norm_topk_prob": False, "mlp_bias": True},
}
REFUSED = [
    ({"hybrid_override_pattern": "E", "mlp_hidden_act": "silu"}, "mlp_hidden_act"),
    ({"hybrid_override_pattern": "M?-M"}, "hybrid_override_pattern"),
    ({"time_step_limit": [0.001, math.inf]}, "time_step_limit"),
    ({"attention_bias": True}, "attention_bias"),
    ({"sliding_window": 16}, "sliding_window"),
    ({"is_causal": False}, "is_causal"),
]


class TestNemotronH(DecoderSuite):
    model, cases, sizes = NemotronHForCausalLM, manifests(__file__), SIZES
    published, switches, refused = PUBLISHED, SWITCHES, REFUSED
    trained = (("dt_bias", -4),)

    def save(self, tmp_path, settings, model=None):
        """The routers' correction is a buffer, which would stay zero."""
        folder = super().save(tmp_path, settings, model)
        tensors = load_file(folder / "model.safetensors")
        for name in [name for name in tensors if name.endswith("correction_bias")]:
            tensors[name] = torch.linspace(-0.2, 0.2, len(tensors[name]))
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder

    def one_layer(self):
        return EXPERTS | {"hybrid_override_pattern": "ME"}
