"""A checkpoint's preprocessing gives its reference's values, and a batch survives bad files."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import ResNetConfig, ResNetForImageClassification, pipeline

import trtmc
from support import images
from support.checkpoints import edit_json
from support.cli import installed, message
from support.deployments import deployed, foreign, opened_paths
from trtmc.bundle import BundleWriter
from trtmc.checkpoint import Checkpoint
from trtmc.graph import Graph, ItemStep, maps
from trtmc.media import timm
from trtmc.media.image import add_image_model
from trtmc.media.preprocessing import read_preprocessing
from trtmc.request import BuildRequest

# Margins of every remainder, in both directions, and images smaller than any crop.
PICTURES = [images.picture(width, 40) for width in (1, 9, 33, 40, 41, 42, 43, 44, 45, 47, 130)]
PICTURES.append(images.picture(61, 300))
VIT, BIT = "ViTImageProcessor", "BitImageProcessor"
PROCESSORS = [
    *((f"{name}ImageProcessor", {}) for name in ("ViT", "Bit", "CLIP", "ConvNext", "DeiT")),
    ("ViTFeatureExtractor", {"size": 30, "resample": 0, "image_mean": 0.2, "image_std": 2}),
    ("ViTImageProcessorFast", {"size": [20, 50], "do_normalize": False, "do_center_crop": None}),
    (VIT, {"size": {"height": 9, "width": 7}, "do_rescale": False, "resample": 4}),
    ("ConvNextFeatureExtractor", {"size": 33, "crop_pct": 0.9, "rescale_factor": 0.01}),
    (BIT, {"size": 36, "crop_size": 31, "resample": 1}),
    (BIT, {"size": {"shortest_edge": 20}, "crop_size": {"height": 25, "width": 24}}),
    (BIT, {"do_resize": False, "crop_size": 42}),
]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A tiny checkpoint's folder, and its bundle."""
    folder = tmp_path_factory.mktemp("images") / "tiny"
    config = ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=4)
    images.randomise_filters(ResNetForImageClassification(config)).save_pretrained(folder)
    processor = {"image_processor_type": BIT, "size": 256, "crop_size": 32}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder, trtmc.build(folder, folder.with_suffix(".bundle"), max_batch_size=3)


def model_input(folder, read, classifier):
    """What a graph is given for PICTURES: this one's hidden states are its pixels."""
    request = BuildRequest(folder, ("image-features",))
    preprocessing = read(Checkpoint(request))
    x = preprocessing.pixels(ItemStep(Graph("encoder", request)))
    with BundleWriter(folder / "x.bundle") as writer:
        states, vector = maps.channels_last(x), maps.global_average(x)
        add_image_model(writer, preprocessing, states, vector, None, None)
        writer.commit(request, trtmc.inspect(classifier[1])["family"])
    features = trtmc.load(folder / "x.bundle").extract_features(PICTURES, hidden_states=True)
    return np.stack([one.hidden_states.T.reshape(3, *preprocessing.crop) for one in features])


@pytest.mark.parametrize(("kind", "settings"), PROCESSORS)
def test_a_processor_of_transformers_is_followed(tmp_path, classifier, kind, settings):
    key = "feature_extractor_type" if "Extractor" in kind else "image_processor_type"
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({key: kind} | settings))
    ours = model_input(tmp_path, lambda checkpoint: read_preprocessing(checkpoint, ""), classifier)
    np.testing.assert_allclose(ours, images.pixel_values(tmp_path, PICTURES), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"input_size": [3, 37, 37], "crop_pct": 0.92, "interpolation": "bilinear"},
        {"input_size": [3, 30, 30], "crop_pct": 1.1, "mean": [0, 0.5, 1], "std": [1, 2, 3]},
        {"input_size": [3, 20, 33], "crop_mode": "squash", "interpolation": "lanczos"},
    ],
)
@pytest.mark.parametrize("nested", [True, False])
def test_the_transform_of_timm_is_followed(tmp_path, classifier, settings, nested):
    from timm.data import create_transform, resolve_data_config

    config = {"pretrained_cfg": settings} if nested else settings
    (tmp_path / "config.json").write_text(json.dumps(config))
    transform = create_transform(**resolve_data_config({"crop_mode": None}, settings))
    ours = model_input(tmp_path, timm.read_preprocessing, classifier)
    np.testing.assert_allclose(ours, torch.stack([*map(transform, PICTURES)]), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (None, "preprocessor_config.json"),
        ({"image_processor_type": "BeitImageProcessor"}, "BeitImageProcessor"),
        ({"do_pad": True}, "do_pad"),
        ({"resample": 5}, "resample"),
        ({"image_std": [1, 0, 1]}, "image_std"),
        ({"size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        ({"size": {"shortest_edge": 8}}, "a size of its own"),
        ({"size": 9000}, "9000 pixels"),
    ],
)
def test_other_preprocessing_is_refused_by_name(tmp_path, settings, named):
    if settings:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(trtmc.Error, match=named):
        read_preprocessing(Checkpoint(BuildRequest(tmp_path, ())), VIT)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_labels_and_scores_are_those_of_the_pipeline(tmp_path, classifier, problem):
    from transformers import AutoImageProcessor

    folder = shutil.copytree(classifier[0], tmp_path / "tiny")
    edit_json(folder / "config.json", problem_type=problem)
    (path,) = images.save_pictures(tmp_path, ["50x40.jpg"])
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    expected = pipeline("image-classification", str(folder), image_processor=processor)(str(path))
    ours = trtmc.load(trtmc.build(folder, tmp_path / "x.bundle")).classify(path)
    assert [one.label for one in ours] == [one["label"] for one in expected]
    assert [one.score for one in ours] == pytest.approx([e["score"] for e in expected], abs=1e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_bad_files_in_a_batch_are_named_and_the_rest_are_kept(tmp_path, classifier, threads):
    paths = images.save_pictures(tmp_path, [f"{40 + n}x30.jpg" for n in range(17)])
    model = trtmc.load(classifier[1], threads=threads)
    alone = [model.extract_features(path).vector for path in paths]
    paths[0].write_bytes(paths[0].read_bytes()[:-100])
    paths[1].unlink()
    paths[2] = tmp_path
    (paths[9],) = images.save_pictures(tmp_path, ["5000x1.png"])
    reasons = {0: "damaged", 1: "No such file", 2: "Is a directory", 9: "the other 1280000"}
    with pytest.raises(trtmc.BatchError) as caught:
        model.extract_features(paths)
    assert caught.value.errors.keys() == reasons.keys()
    for index, result in enumerate(caught.value.results):
        if index in reasons:
            assert str(paths[index]) in caught.value.errors[index]
            assert reasons[index] in caught.value.errors[index]
        else:
            np.testing.assert_allclose(result.vector, alone[index], atol=1e-5)


def test_threads_share_a_model_and_each_form_of_an_image_is_the_same(tmp_path, classifier):
    (path,) = images.save_pictures(tmp_path, ["50x40.png"])
    picture, model = images.picture(50, 40), trtmc.load(classifier[1])
    forms = [path, path.read_bytes(), picture, np.asarray(picture)]
    with ThreadPoolExecutor(4) as pool:
        vectors = [one.vector for one in pool.map(model.extract_features, forms * 5)]
    assert all(np.array_equal(vector, vectors[0]) for vector in vectors)


def test_a_deployment_reads_images_by_itself(tmp_path, classifier):
    (path,) = images.save_pictures(tmp_path, ["50x40.jpg"])
    files = trtmc.deploy(classifier[1], tmp_path / "first").files
    assert [name.partition("-")[0] for name in files if "lib/libvips" in name] == ["lib/libvips"]
    assert "licenses/libvips-LICENSE" in files
    assert not [name for name in files if "sndfile" in name]
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    assert "LGPL" in (folder / "README.txt").read_text()

    words = ("classify", folder / "model.bundle", "--image", path)
    scores = [one["score"] for one in deployed(folder).json(*words)["predictions"]]
    assert scores == pytest.approx([one.score for one in trtmc.load(classifier[1]).classify(path)])
    assert foreign(opened_paths(folder / "bin/trtmc", *words, scratch=tmp_path), folder) == {
        str(path)
    }


def test_a_missing_library_is_one_error_with_its_remedy(tmp_path, classifier, monkeypatch):
    (path,) = images.save_pictures(tmp_path, ["50x40.jpg"])
    found = json.loads(installed("doctor", "--json").stdout)["media"]
    assert {one["name"]: one["ok"] for one in found} == {"libvips": True, "libsndfile": True}
    monkeypatch.setenv("TRTMC_VIPS", str(tmp_path / "gone.so"))
    for result in (
        installed("classify", classifier[1], "--image", path),
        installed("deploy", classifier[1], "-o", tmp_path / "out"),
    ):
        assert "pip install pyvips-binary" in message(result)
    assert b"libvips; see the remedies" in installed("doctor").stderr
