import pytest
import torch
from safetensors.torch import save_file
from transformers import (
    AutoImageProcessor,
    AutoModel,
    DINOv3ConvNextConfig,
    DINOv3ViTConfig,
    DINOv3ViTImageProcessor,
)

import trtmc
from support import families, images
from support.checkpoints import OLD_TRANSFORMERS, edit_json

VIT = {"hidden_size": 48, "intermediate_size": 40, "num_attention_heads": 3, "patch_size": 8}
BIASES = {f"{name}_bias": name == "key" for name in ("query", "key", "value", "proj", "mlp")}
CONFIGS = {
    "vit": DINOv3ViTConfig(**VIT, num_hidden_layers=1, num_register_tokens=4),
    "vit-switches": DINOv3ViTConfig(
        **VIT | BIASES | {"patch_size": 6 if OLD_TRANSFORMERS else [6, 10]},
        num_hidden_layers=2,
        use_gated_mlp=True,
        hidden_act="silu",
        rope_theta=7.0,
        layer_norm_eps=0.1,
    ),
    "convnext": DINOv3ConvNextConfig(hidden_sizes=[16, 24], depths=[1, 1]),
    "convnext-switches": DINOv3ConvNextConfig(
        hidden_sizes=[8, 12, 20], depths=[1, 2, 1], hidden_act="relu", layer_norm_eps=0.1
    ),
}
REFUSED = [
    ("vit", "config.json", {"num_channels": 1}),
    ("vit", "config.json", {"num_attention_heads": 8}),
    ("convnext", "config.json", {"depths": [1]}),
    ("vit", "preprocessor_config.json", {"resample": 3}),
    ("vit", "preprocessor_config.json", {"crop_size": 32, "do_center_crop": True}),
]


def tiny(tmp_path, name):
    """The switches keep the names of transformers' modules, and the others the published ones."""
    folder = tmp_path / "tiny"
    model = images.randomise_filters(AutoModel.from_config(CONFIGS[name]))
    model.save_pretrained(folder)
    prefix = "" if "switches" in name else "model."
    tensors = {key.removeprefix(prefix): value for key, value in model.state_dict().items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    DINOv3ViTImageProcessor(size={"height": 40, "width": 50}).save_pretrained(folder)
    edit_json(
        folder / "preprocessor_config.json", image_processor_type="DINOv3ViTImageProcessorFast"
    )
    return folder


@torch.no_grad()
def check(checkpoint, tmp_path, target, names=("130x70.png", "50x40.jpg", "20x31.png")):
    paths = images.save_pictures(tmp_path, names)
    processor = AutoImageProcessor.from_pretrained(checkpoint)
    output = AutoModel.from_pretrained(checkpoint)(
        **processor(images.opened(paths), return_tensors="pt")
    )
    model = families.load(checkpoint, tmp_path, target)
    limits = families.thresholds(__file__, target)
    images.check_image_model(
        model, paths, limits, states=output.last_hidden_state, vectors=output.pooler_output
    )


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("name", CONFIGS)
def test_each_config_matches_transformers(tmp_path, name, target):
    check(tiny(tmp_path, name), tmp_path, target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
@pytest.mark.parametrize("name", ["vit", "convnext"])
def test_half_precision_matches_transformers(tmp_path, name, target):
    check(tiny(tmp_path, name), tmp_path, target)


@pytest.mark.parametrize("name", ["vit", pytest.param("convnext", marks=pytest.mark.nightly)])
def test_compiles_for_every_gpu_backend(tmp_path, name):
    families.check_compiles(tiny(tmp_path, name), tmp_path)


@pytest.mark.parametrize(("name", "file", "change"), REFUSED)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, name, file, change):
    folder = tiny(tmp_path, name)
    edit_json(folder / file, **change)
    with pytest.raises(trtmc.Error, match=next(iter(change))):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_transformers_from_files(tmp_path, case, target):
    check(case["checkpoint"], tmp_path, target, case["inputs"])
