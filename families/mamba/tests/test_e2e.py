import math

import pytest
from transformers import FalconMambaForCausalLM, Mamba2ForCausalLM, MambaForCausalLM

from support import families
from support.checkpoints import OLD_TRANSFORMERS
from support.decoder_suite import DecoderSuite
from support.manifests import manifests

SIZES = {"hidden_size": 40, "num_hidden_layers": 2}
PUBLISHED = {"intermediate_size": 80, "time_step_rank": 3, "d_model": 40, "rms_norm": True}
OTHERS = {
    "use_bias": True,
    "use_conv_bias": False,
    "conv_kernel": 3,
    "state_size": 10,
    "hidden_act": "gelu",
    "layer_norm_epsilon": 0.1,
    "residual_in_fp32": False,
}
SWITCHES = {
    "untied-expand-and-others": OTHERS
    | {"tie_word_embeddings": False, "expand": 3, "intermediate_size": 120}
}
GROUPS = 1 if OLD_TRANSFORMERS else 2  # its last norm ignores them
PUBLISHED_2 = {"n_groups": GROUPS, "state_size": 16, "time_step_limit": [0.0, math.inf]}
SWITCHES_2 = {"tied-one-group-and-others": OTHERS | {"tie_word_embeddings": True, "n_groups": 1}}


class TestMamba(DecoderSuite):
    model, cases, sizes = MambaForCausalLM, manifests(__file__), SIZES
    published, switches, refused = PUBLISHED, SWITCHES, [({"hidden_act": "mish"}, "mish")]
    trained = (("dt_proj.bias", -4),)

    @pytest.mark.parametrize("target", families.TARGETS)
    def test_falcon_mamba_matches_transformers(self, tmp_path, target):
        # Its published config has an `expand` that disagrees with `intermediate_size`, which wins.
        settings = {"mixer_rms_eps": 0.1, "expand": 16, "intermediate_size": 80}
        self.check(self.publish(tmp_path, settings, FalconMambaForCausalLM), target)


class TestMamba2(DecoderSuite):
    model, cases = Mamba2ForCausalLM, []
    sizes = SIZES | {"num_heads": 8, "head_dim": 10, "chunk_size": 16}
    published, switches, trained = PUBLISHED_2, SWITCHES_2, (("dt_bias", -4),)
    refused = (({"time_step_limit": [0.0, 0.1]}, "time_step_limit"),)
    test_real_checkpoint_gives_transformers_greedy_tokens = None
