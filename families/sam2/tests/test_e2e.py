import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import (
    Sam2ImageProcessor,
    Sam2Model,
    Sam2Processor,
    Sam2VideoConfig,
    Sam2VideoMaskDecoderConfig,
    Sam2VideoModel,
    Sam2VideoProcessor,
    Sam2VideoVideoProcessor,
)

import trtmc
from support import families, images, segmentation
from support.checkpoints import edit_json
from trtmc_cli.verify import command as verify

SIDE, WIDTH = 96, 128
BACKBONE = {
    "model_type": "sam2_hiera_det_model",
    "hidden_size": 16,
    "blocks_per_stage": [1, 1, 3, 2],
    "embed_dim_per_stage": [16, 24, 32, 48],
    "num_attention_heads_per_stage": [1, 2, 2, 3],
    "window_size_per_stage": [8, 4, 4, 2],  # the last two are padded, as the published ones are
    "global_attention_blocks": [4],
    "window_positional_embedding_background_size": [5, 7],
    "mlp_ratio": 2.0,
}
DECODER = {"hidden_size": WIDTH, "mlp_dim": 40, "num_attention_heads": 2, "iou_head_hidden_dim": 24}
VIDEO = {
    "image_size": SIDE,
    "num_maskmem": 3,
    "max_object_pointers_in_encoder": 5,
    "memory_attention_hidden_size": WIDTH,
    "memory_attention_num_layers": 2,
    "memory_attention_feed_forward_hidden_size": 48,
    "memory_attention_rope_feat_sizes": [SIDE // 16] * 2,
    "memory_encoder_hidden_size": WIDTH,
    "mask_downsampler_embed_dim": WIDTH,
    "memory_fuser_embed_dim": WIDTH,
    "memory_fuser_intermediate_dim": 40,
}
SWITCHED = {  # the first two make SAM 2.1 into SAM 2
    "enable_occlusion_spatial_embedding": False,
    "enable_temporal_pos_encoding_for_object_pointers": False,
    "multimask_output_for_tracking": False,
    "multimask_min_pt_num": 2,
    "multimask_max_pt_num": 3,
    "sigmoid_scale_for_mem_enc": 5.0,
    "sigmoid_bias_for_mem_enc": -1.0,
    "num_maskmem": 4,
    "max_object_pointers_in_encoder": 2,
    "memory_attention_downsample_rate": 2,
    "memory_attention_feed_forward_hidden_act": "gelu",
    "rope_parameters": {"rope_type": "axial", "rope_theta": 20.0},
    "mask_downsampler_stride": 4,
    "mask_downsampler_kernel_size": 4,
    "mask_downsampler_padding": 0,
    "mask_downsampler_hidden_act": "relu",
    "memory_fuser_kernel_size": 3,
    "memory_fuser_padding": 1,
    "memory_fuser_hidden_act": "silu",
    "backbone": {
        "hidden_act": "relu",
        "layer_norm_eps": 0.1,
        "patch_kernel_size": [5, 5],
        "patch_padding": [1, 1],
    },
    "vision": {"fpn_top_down_levels": [0, 1]},
    "decoder": {
        "num_hidden_layers": 3,
        "attention_downsample_rate": 4,
        "num_multimask_outputs": 2,
        "iou_head_depth": 2,
        "dynamic_multimask_via_stability": False,
    },
}
REFUSED = [
    ("memory_attention_num_attention_heads", 2),
    ("num_maskmem", 0),
    ("image_size", 128),
    ("memory_attention_rope_feat_sizes", [4, 9]),
    ("mask_downsampler_total_stride", 8),
]


def tiny(folder, backbone=None, vision=None, decoder=None, presence=2.0, **switches):
    """`presence` is added to the logit of whether an object is in a frame."""
    config = Sam2VideoConfig(
        vision_config={
            "backbone_config": BACKBONE | (backbone or {}),
            "backbone_channel_list": BACKBONE["embed_dim_per_stage"][::-1],
            "backbone_feature_sizes": [[SIDE // stride] * 2 for stride in (4, 8, 16)],
            "fpn_hidden_size": WIDTH,
            **(vision or {}),
        },
        prompt_encoder_config={"hidden_size": WIDTH, "image_size": SIDE},
        mask_decoder_config=Sam2VideoMaskDecoderConfig(**DECODER | (decoder or {})),
        **VIDEO | switches,
    )
    torch.manual_seed(0)  # for the buffers
    model = images.randomise_filters(Sam2VideoModel(config))
    with torch.no_grad():
        for layer in (model.mask_decoder.upscale_conv1, model.mask_decoder.upscale_conv2):
            layer.weight *= (2 / layer.in_channels) ** 0.5
        model.mask_decoder.pred_obj_score_head.proj_out.bias += presence
    model.save_pretrained(folder)
    size = {"height": SIDE, "width": SIDE}
    parts = Sam2ImageProcessor(size=size), Sam2VideoVideoProcessor(size=size)
    Sam2VideoProcessor(*parts).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tiny(tmp_path_factory.mktemp("tiny"))
    edit_json(folder / "config.json", "rope_parameters", memory_attention_rope_theta=10000)
    return folder


def check_images(model, checkpoint, tmp_path, target, names=("150x97.png", "31x50.jpg")):
    segmentation.check_prompts(
        model,
        Sam2Model.from_pretrained(checkpoint),
        Sam2Processor.from_pretrained(checkpoint),
        images.save_pictures(tmp_path, names),
        families.thresholds(__file__, target),
        single=target["precision"] == "fp32",  # rounding may change which mask is the stable one
    )


def save_frames(folder, count, width=120, height=70):
    """A view that pans over a picture."""
    step = width // 20
    scene = images.picture(width + step * count, height)
    paths = [folder / f"{index}.png" for index in range(count)]
    for index, path in enumerate(paths):
        scene.crop((index * step, 0, index * step + width, height)).save(path)
    return paths


def check_frame(masks, output, processor, size, limits):
    (full,) = processor.post_process_masks([output.pred_masks], [size[::-1]], binarize=False)
    parts = output.pred_masks[:, 0], full[:, 0], output.object_score_logits.sigmoid()
    for mask, *theirs in zip(masks, *parts, strict=True):
        segmentation.check_mask(mask, *theirs, limits)


def check_video(model, checkpoint, paths, limits, kinds=(0, 3), frame=0):
    """Gives the masks. Each direction starts from the prompted frame alone."""
    reference = Sam2VideoModel.from_pretrained(checkpoint)
    processor, frames = Sam2VideoProcessor.from_pretrained(checkpoint), images.opened(paths)
    prompts = [segmentation.prompts(*frames[0].size)[kind] for kind in kinds]
    ours, compared = model.track(paths, prompts, frame=frame, logits=True), set()
    for reverse in (False, True):
        session = processor.init_video_session(frames)
        for index, prompt in enumerate(prompts):
            inputs = segmentation.as_inputs(prompt)
            processor.add_inputs_to_inference_session(session, frame, index, **inputs)
        session.obj_with_new_inputs = list(range(len(prompts)))  # each call names only its own
        for output in reference.propagate_in_video_iterator(session, frame, reverse=reverse):
            check_frame(ours[output.frame_idx], output, processor, frames[0].size, limits)
            compared.add(output.frame_idx)
    assert len(compared) == len(ours) == len(paths)
    return ours


@pytest.mark.parametrize("target", families.TARGETS + families.HALF_TARGETS)
def test_masks_in_images_match_transformers(usual, tmp_path, target):
    check_images(families.load(usual, tmp_path, target), usual, tmp_path, target)


@pytest.mark.parametrize("target", families.TARGETS)
def test_tracking_matches_transformers_until_the_memory_is_full(usual, tmp_path, target):
    model, limits = families.load(usual, tmp_path, target), families.thresholds(__file__, target)
    paths = save_frames(tmp_path, 8)
    masks = check_video(model, usual, paths, limits)
    assert all(0 < mask.pixels.mean() < 1 for mask in masks[-1])
    check_video(model, usual, paths[:4], limits, kinds=[2], frame=2)


@pytest.mark.parametrize("target", families.TARGETS)
def test_the_config_switches_match_transformers(tmp_path, target):
    folder = tiny(tmp_path / "tiny", **SWITCHED)
    model, limits = families.load(folder, tmp_path, target), families.thresholds(__file__, target)
    check_images(model, folder, tmp_path, target, ["90x90.png"])
    check_video(model, folder, save_frames(tmp_path, 6), limits, kinds=(0, 1))


@pytest.mark.parametrize("target", families.TARGETS)
def test_objects_that_vanish_or_come_later_in_a_stream_match_transformers(tmp_path, target):
    decoder = {"dynamic_multimask_stability_delta": 0.2, "dynamic_multimask_stability_thresh": 0.9}
    folder = tiny(tmp_path / "tiny", decoder=decoder, presence=0, multimask_output_in_sam=False)
    model, limits = families.load(folder, tmp_path, target), families.thresholds(__file__, target)
    reference = Sam2VideoModel.from_pretrained(folder)
    processor = Sam2VideoProcessor.from_pretrained(folder)
    session, tracker, scores = processor.init_video_session(), model.start_tracking(logits=True), []
    for index, frame in enumerate(images.opened(save_frames(tmp_path, 6))):
        new = segmentation.prompts(*frame.size)[index : index + 1]
        for prompt in new:
            inputs = segmentation.as_inputs(prompt) | {"original_size": frame.size[::-1]}
            processor.add_inputs_to_inference_session(session, index, index, **inputs)
        if index == 2:  # a failure leaves the tracker as it was
            with pytest.raises(trtmc.Error, match="frames have one size"):
                tracker.next(frame.resize((50, 50)))
        masks = tracker.next(frame, new)
        pixels = processor(images=frame, return_tensors="pt")["pixel_values"][0]
        check_frame(masks, reference(session, frame=pixels), processor, frame.size, limits)
        scores.append([mask.score for mask in masks])
    assert any(row[0] < 0.5 < later[0] for row, later in pairwise(scores))


def test_a_checkpoint_for_images_alone_does_not_track(usual, tmp_path):
    Sam2Model.from_pretrained(usual).save_pretrained(tmp_path / "images")
    Sam2Processor.from_pretrained(usual).save_pretrained(tmp_path / "images")
    model = families.load(tmp_path / "images", tmp_path, families.CPU)
    check_images(model, tmp_path / "images", tmp_path, families.CPU, ["40x40.png"])
    with pytest.raises(trtmc.Error, match="not for video-segmentation"):
        model.start_tracking()


def test_verify_passes_its_own_checkpoint_and_fails_another_memory(usual, tmp_path):
    bundle = str(trtmc.build(usual, tmp_path / "x.bundle"))
    verify.execute("verify", [bundle, "--reference", str(usual)])
    other = shutil.copytree(usual, tmp_path / "other")
    edit_json(other / "config.json", memory_attention_feed_forward_hidden_act="tanh")
    with pytest.raises(trtmc.Error, match="in tracked mask logits error"):
        verify.execute("verify", [bundle, "--reference", str(other)])


def test_compiles_for_every_gpu_backend(tmp_path):
    layers = {"memory_attention_num_layers": 1, "memory_fuser_num_layers": 1}
    shrinking = {key: value for key, value in SWITCHED.items() if key.startswith("mask_down")}
    backbone, decoder = {"blocks_per_stage": [1] * 4}, {"num_hidden_layers": 1}
    folder = tiny(tmp_path / "tiny", backbone, decoder=decoder, **layers, **shrinking)
    families.check_compiles(folder, tmp_path)


@pytest.mark.parametrize(("key", "value"), REFUSED)
def test_what_is_not_implemented_fails_the_build_by_name(usual, tmp_path, key, value):
    folder = shutil.copytree(usual, tmp_path / "tiny")
    edit_json(folder / "config.json", **{key: value})
    with pytest.raises(trtmc.Error, match=key):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_transformers_from_files(tmp_path, case, target):
    checkpoint, model = case["checkpoint"], families.load(case["checkpoint"], tmp_path, target)
    check_images(model, checkpoint, tmp_path, target, case["inputs"])
    # Memories are rounded to bf16. Changing them by 2e-6 before that moves transformers' own
    # logits by 0.0014 in the third frame.
    limits = {"max_abs_error": 0.005}
    masks = check_video(model, checkpoint, save_frames(tmp_path, 3, 640, 480), limits, kinds=[0])
    assert np.all([0 < frame[0].pixels.mean() < 1 for frame in masks])
