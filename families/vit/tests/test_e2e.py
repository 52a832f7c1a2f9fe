import pytest
import torch
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil, ViTModel

import trtmc
from support import families, images
from support.checkpoints import edit_json

TINY = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": [40, 40],
    "patch_size": 8,
    "id2label": dict(enumerate(["ant", "bee", "crème", "dog", "eel"])),
}
SWITCHES = {
    "plain": {},
    "no-bias": {"qkv_bias": False},
    "oblong": {"image_size": [43, 26]},
    "relu-and-epsilon": {"hidden_act": "relu", "layer_norm_eps": 0.1},
}
REFUSED = [("num_channels", 1), ("patch_size", [8, 4]), ("image_size", 48), ("head_dim", 8)]


def tiny(tmp_path, model_class=ViTForImageClassification, **switches):
    folder, config = tmp_path / "tiny", ViTConfig(**TINY | switches)
    images.randomise_filters(model_class(config)).save_pretrained(folder)
    height, width = config.image_size
    ViTImageProcessorPil(size={"height": height, "width": width}).save_pretrained(folder)
    return folder


@torch.no_grad()
def check(
    checkpoint, tmp_path, target, names=("90x70.png", "75x50.jpg", "20x31.png"), trained=False
):
    paths = images.save_pictures(tmp_path, names)
    pixels = images.pixel_values(checkpoint, images.opened(paths))
    config, head = ViTConfig.from_pretrained(checkpoint), {}
    if config.architectures == ["ViTModel"]:
        reference = ViTModel.from_pretrained(checkpoint)
    else:
        reference = ViTForImageClassification.from_pretrained(checkpoint)
        head["logits"] = reference(pixels).logits
        head["labels"] = config.id2label if target["precision"] == "fp32" else None
    output = reference.base_model(pixels)
    states = output.last_hidden_state
    vectors = states[:, 0]
    model, limits = (
        families.load(checkpoint, tmp_path, target),
        families.thresholds(__file__, target),
    )
    options = {}
    if trained:  # a few patches magnify rounding: be as near to fp64 as transformers at fp32 is
        exact = reference.double().base_model(pixels.double()).last_hidden_state
        options["state_limits"] = {"max_abs_error": (states - exact).abs().max().item()}
        states = exact
    images.check_image_model(
        model, paths, limits, states=states, vectors=vectors, **head, **options
    )


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    check(tiny(tmp_path, **SWITCHES[switch]), tmp_path, target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_transformers(tmp_path, target):
    check(tiny(tmp_path), tmp_path, target)


def test_a_model_without_a_head_gives_features_alone(tmp_path):
    check(tiny(tmp_path, ViTModel), tmp_path, families.CPU)


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, num_hidden_layers=1), tmp_path)


def test_random_weights_need_only_the_config(tmp_path):
    ViTConfig(**TINY).save_pretrained(tmp_path / "config")
    model = trtmc.load(trtmc.build(tmp_path / "config", tmp_path / "x.bundle", random_weights=0))
    first, second = model.extract_features([images.picture(50, 40), images.picture(60, 40)])
    assert 0.01 < first.vector.std() < 100
    assert (first.vector != second.vector).any()


@pytest.mark.parametrize(("key", "value"), REFUSED)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, key, value):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **{key: value})
    with pytest.raises(trtmc.Error, match=key):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_transformers_from_files(tmp_path, case, target):
    check(case["checkpoint"], tmp_path, target, case["inputs"], trained=True)
