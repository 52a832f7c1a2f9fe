import json
from unittest import mock

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

import trtmc
from support import families, images
from support.checkpoints import edit_json
from trtmc.discovery import ConfigFiles, find_family
from trtmc.errors import Error
from trtmc.request import BuildRequest
from trtmc.weight import Weight

NAMES = ["ant", "bee", "crème", "dog", "eel"]
NARROW = {"channels": [16, 16, 32, 32], "layers": [1, 2, 1, 1]}
# One of each kind of block, stem and shortcut. 76 pixels give maps with odd sides.
ARCHITECTURES = [
    *("resnet18", "resnet18d", "resnet26t", "resnet50", "resnet50c", "resnet50s"),
    *("wide_resnet50_2", "resnext50d_32x4d"),
]
PREPROCESSING = {"input_size": [3, 76, 76], "crop_pct": 0.9, "interpolation": "bicubic"}


def tiny(tmp_path, name="resnet18d", classes=5, arguments=NARROW):
    folder = tmp_path / "tiny"
    folder.mkdir()
    model = images.randomise_filters(timm.create_model(name, num_classes=classes, **arguments))
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "num_classes": classes, "model_args": arguments}
    config["pretrained_cfg"] = model.pretrained_cfg | PREPROCESSING
    if classes == len(NAMES):
        config["label_names"] = NAMES
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@torch.no_grad()
def check(checkpoint, tmp_path, target, labels=NAMES, names=("150x110.png", "95x70.jpg")):
    folder = checkpoint
    if isinstance(checkpoint, str):
        folder = hf_hub_download(checkpoint, "model.safetensors").rpartition("/")[0]
    reference = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = create_transform(**resolve_model_data_config(reference))
    paths = images.save_pictures(tmp_path, names)
    states = reference.forward_features(torch.stack([*map(transform, images.opened(paths))]))
    images.check_image_model(
        families.load(checkpoint, tmp_path, target),
        paths,
        families.thresholds(__file__, target),
        states=states,
        vectors=reference.forward_head(states, pre_logits=True),
        logits=reference.forward_head(states) if reference.num_classes else None,
        labels=labels if target["precision"] == "fp32" else None,
    )


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_kind_of_architecture_matches_timm(tmp_path, name, target):
    check(tiny(tmp_path, name), tmp_path, target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_timm(tmp_path, target):
    check(tiny(tmp_path), tmp_path, target)


def test_every_name_that_is_claimed_has_the_topology_of_timm(tmp_path):
    claimed = 0
    for name in timm.list_models("*resne*"):
        (tmp_path / "config.json").write_text(json.dumps({"architecture": name}))
        try:
            family, tasks = find_family(ConfigFiles(tmp_path), name)
        except Error:
            continue
        if family.name != "timm_resnet":
            continue
        claimed += 1
        with torch.device("meta"):
            state = timm.create_model(name).state_dict()
        writer = mock.Mock()
        with mock.patch("trtmc.checkpoint.weights.Weights.tensor", autospec=True) as tensor:
            tensor.side_effect = lambda weights, name, shape: Weight(
                (weights / name).name, tuple(shape), None
            )
            request = BuildRequest(tmp_path, tasks, random_weights=0)
            family.function("model", "build")(request, writer)
        read = {(at / key).name: tuple(shape) for (at, key, shape), _ in tensor.call_args_list}
        assert read == {key: value.shape for key, value in state.items() if value.ndim}, name
    assert claimed >= 30


def test_a_model_without_classes_gives_features_alone(tmp_path):
    check(tiny(tmp_path, classes=0), tmp_path, families.CPU)


def test_labels_are_numbers_when_nothing_names_them_and_the_build_says_so(tmp_path, capsys):
    check(tiny(tmp_path, classes=7), tmp_path, families.CPU, [f"LABEL_{n}" for n in range(7)])
    assert "The labels are numbers" in capsys.readouterr().err


def test_a_label_with_a_description_is_called_by_it(tmp_path):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", label_descriptions={name: name.upper() for name in NAMES})
    check(folder, tmp_path, families.CPU, [name.upper() for name in NAMES])


def test_compiles_for_every_gpu_backend(tmp_path):
    arguments = {"channels": [16] * 4, "layers": [1] * 4}
    families.check_compiles(tiny(tmp_path, arguments=arguments), tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"architecture": "resnet50_gn"}, "resnet50_gn"),
        ({"architecture": "resnetblur50"}, "resnetblur50"),
        ({"global_pool": "max"}, "global_pool"),
        ({"model_args": {"act_layer": "silu"}}, "act_layer"),
        ({"model_args": {"output_stride": 8}}, "output_stride"),
        ({"pretrained_cfg": {"crop_mode": "border"}}, "crop_mode"),
        ({"pretrained_cfg": {"input_size": [1, 76, 76]}}, "input_size"),
        ({"pretrained_cfg": {"input_size": [3, 64, 96]}}, "input_size"),
        ({"label_names": ["ant"]}, "label_names"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_timm_from_files(tmp_path, case, target):
    info = ImageNetInfo()
    labels = [info.index_to_description(index) for index in range(1000)]
    check(case["checkpoint"], tmp_path, target, labels, case["inputs"])
