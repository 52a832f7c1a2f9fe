import json
from functools import partial

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import trtmc
from support import chat_model, families, image_chats, images
from support.checkpoints import EOS, PAD, VOCABULARY, byte_tokenizer, edit_json, randomise
from support.image_chats import IMAGE, said, tensor_names
from support.verifying import passed_checks

SPECIAL = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
TOKENS = {
    f"{name}_token_id": VOCABULARY + index
    for index, name in enumerate(["image", "video", "vision_start", "vision_end"])
}
TEMPLATE = (
    "{% for turn in messages %}[{{ turn.role }}]{% for part in turn.content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}</s>{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)
TEXT = {
    "vocab_size": VOCABULARY + len(SPECIAL),
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rope_theta": 50.0,  # so that every pair turns enough to show its axis
    "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]},
    "bos_token_id": None,
    "eos_token_id": EOS,
    "pad_token_id": PAD,
}
VISION = {"depth": 2, "num_heads": 2, "patch_size": 4, "spatial_merge_size": 2}
NEWER = {"hidden_size": 32, "intermediate_size": 44, "out_hidden_size": 64}
INTERLEAVED = {"rope_type": "default", "mrope_section": [7, 5, 4], "mrope_interleaved": True}
VERSIONS = {
    "qwen2_vl": ("Qwen2VL", {}, {"embed_dim": 32, "hidden_size": 64, "mlp_ratio": 2}),
    "qwen2_5_vl": ("Qwen2_5_VL", {}, NEWER | {"window_size": 24, "fullatt_block_indexes": [1]}),
    "qwen3_vl": (
        "Qwen3VL",
        {"head_dim": 32, "num_hidden_layers": 3, "rope_scaling": INTERLEAVED},
        NEWER | {"depth": 3, "num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]},
    ),
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
SWITCHES = {
    "2.5": {"version": "qwen2_5_vl"},
    "3": {
        "version": "qwen3_vl",
        "processor": {"size": {"shortest_edge": 900, "longest_edge": 2000}},
    },
    "2-tied": {"version": "qwen2_vl", "tie_word_embeddings": True},
    "2.5-saved-again": {
        "version": "qwen2_5_vl",
        "saved_again": True,
        "text": {
            "rope_scaling": YARN | {"mrope_section": [4, 1, 3]},
            "use_sliding_window": True,
            "sliding_window": 9,
            "max_window_layers": 1,
            "rms_norm_eps": 0.1,
        },
        "vision": {
            "spatial_merge_size": 3,
            "temporal_patch_size": 1,
            "hidden_act": "gelu",
            "rope_parameters": {"rope_type": "axial", "rope_theta": 20.0},
        },
        "processor": {"merge_size": 3, "temporal_patch_size": 1, "resample": 2, "image_mean": 0.2},
    },
    "3-tied-with-biases": {
        "version": "qwen3_vl",
        "tie_word_embeddings": True,
        "text": {"attention_bias": True, "hidden_act": "gelu"},
        "vision": {"deepstack_visual_indexes": [2], "hidden_act": "relu"},
    },
}
Pair = partial(image_chats.Pair, __file__)


def tiny(tmp_path, version, text=(), vision=(), processor=(), saved_again=False, **switches):
    """The files are as they are published, or else as transformers writes them today."""
    folder, (name, own_text, own_vision) = tmp_path / "tiny", VERSIONS[version]
    text = TEXT | own_text | dict(text)
    values = {"model_type": version, "architectures": [f"{name}ForConditionalGeneration"]}
    values |= TOKENS | switches | {"vision_config": VISION | own_vision | dict(vision)}
    written = json.dumps(values | ({"text_config": text} if version == "qwen3_vl" else text))
    folder.mkdir()
    (folder / "config.json").write_text(written)
    model = randomise(AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder)))
    model.model.visual.patch_embed.proj.weight.data /= 4
    model.generation_config.suppress_tokens = [*TOKENS.values()]
    model.save_pretrained(folder, save_original_format=not saved_again)
    if not saved_again:
        (folder / "config.json").write_text(written)
    is_older = version != "qwen3_vl" and not saved_again
    assert f"{'' if is_older else 'model.'}visual.blocks.0.norm1.weight" in tensor_names(folder)

    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    tokenizer.save_pretrained(folder)
    settings = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 4}
    settings |= {"processor_class": f"{name}Processor"} | dict(processor)
    areas = {} if "size" in settings else {"min_pixels": 256, "max_pixels": 40000}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | areas))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


@pytest.fixture(scope="module", params=["qwen2_5_vl", "qwen3_vl"])
def plain(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen_vl")
    return Pair(tiny(folder, request.param), folder)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_transformers(tmp_path, switch, target):
    pair = Pair(tiny(tmp_path, **SWITCHES[switch]), tmp_path, target)
    pair.ask("Which?", images.save_pictures(tmp_path, ["61x31.jpg", "11x20.png"]), count=4)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
@pytest.mark.parametrize("version", ["qwen2_5_vl", "qwen3_vl"])
def test_half_precision_matches_transformers(tmp_path, version, target):
    pair = Pair(tiny(tmp_path, version), tmp_path, target)
    pair.ask("?", images.save_pictures(tmp_path, ["70x33.png"]))


@pytest.mark.parametrize(
    ("version", "vision"),
    [
        ("qwen2_5_vl", {}),
        pytest.param("qwen3_vl", {"deepstack_visual_indexes": [0]}, marks=pytest.mark.nightly),
    ],
)
def test_compiles_for_every_gpu_backend(tmp_path, version, vision):
    folder = tiny(tmp_path, version, {"num_hidden_layers": 1}, vision | {"depth": 1})
    families.check_compiles(folder, tmp_path)


def test_an_image_of_any_shape_is_resized_as_by_the_processor(plain, tmp_path):
    """They grow, round to even, fill their windows, and shrink to more rows than a step has."""
    names = ["1x1.png", "400x2.png", "3x50.png", "20x28.png", "48x24.png", "310x270.png"]
    for path in images.save_pictures(tmp_path, names):
        plain.ask("What is it?", [path], count=2)


def test_a_prompt_may_be_formatted_or_tokenized_already(plain, tmp_path):
    paths, messages = images.save_pictures(tmp_path, ["50x20.png"]), [said("user", IMAGE, "?")]
    text = plain.processor.apply_chat_template(messages, add_generation_prompt=True)
    result = plain.check(text, messages, paths, count=2, chat_template=False)
    plain.check(list(result.prompt_token_ids), messages, paths, count=2)


def test_a_chat_reuses_its_text_and_never_an_image(plain, tmp_path):
    paths = images.save_pictures(tmp_path, ["50x20.png", "20x50.png"])  # of as many tokens
    turns = [said("user", "Shall we look at some pictures?")]
    plain.check(turns, turns, [])
    turns += [said("assistant", "Yes."), said("user", "Now?")]
    assert plain.check(turns, turns, []).cached_tokens > 16
    turns += [said("assistant", "Yes."), said("user", "See ", IMAGE)]
    plain.check(turns, turns, paths[:1])
    plain.check(turns, turns, paths[1:])
    turns += [said("assistant", "Nice."), said("user", IMAGE, "And this?")]
    plain.check(turns, turns, paths)


def test_a_ragged_batch_keeps_its_positions_even_in_a_full_cache(plain, tmp_path):
    paths = images.save_pictures(tmp_path, ["90x60.png", "30x70.png"])
    shown = [[{"type": "image", "path": str(it)} for it in own] for own in (paths, [], paths[1:])]
    chats = [[said("user", *parts, "Why?")] for parts in shown]
    batch = plain.model.generate_batch(chats, max_new_tokens=4)
    expected = [plain.ask("Why?", own, count=4) for own in (paths, [], paths[1:])]
    assert [it.token_ids for it in batch] == [it.token_ids for it in expected]

    # All three start together, and cannot all finish without one being set aside.
    long = {"max_new_tokens": 200, "min_new_tokens": 200}
    alone = [plain.model.generate(chat, **long).token_ids for chat in chats]
    crowded = chat_model.with_cache_of(600, plain.folder).generate_batch(chats, **long)
    assert [it.token_ids for it in crowded] == alone


@torch.no_grad()
def test_beams_go_on_from_an_image(plain, tmp_path):
    paths, options = images.save_pictures(tmp_path, ["60x40.png"]), {"max_new_tokens": 8}
    inputs = plain.inputs([said("user", IMAGE, "?")], paths)
    expected = plain.reference.generate(**inputs, num_beams=3, **options)[0].tolist()
    result = plain.model.generate("?", images=paths, num_beams=3, **options)
    assert result.prompt_token_ids + result.token_ids == expected


def test_verify_accepts_it(plain, capfd):
    checks = passed_checks(capfd, plain.folder / "model.bundle", plain.folder / "tiny")
    assert "greedy tokens" in checks


def test_bad_requests_are_explained(plain, tmp_path):
    good, thin = images.save_pictures(tmp_path, ["200x200.png", "402x2.png"])
    for prompt, paths, message in [
        ("?", [thin], "402x2.png is 402 by 2 pixels, .* up to 200 times the other"),
        ("<|image_pad|>", [good], r"has <\|image_pad\|> 2 times, for 1 images"),
        ([5, VOCABULARY], [good], "1 times; expected 625 for these images"),
        ([VOCABULARY, 5] + [VOCABULARY] * 624, [good], "text among the tokens of an image"),
        ("?", [good] * 3, "at most 1024 tokens, and the first 2 of the images take 1250"),
        ("?" * 400, [good], "at most 1024 tokens"),
        ([said("user", {"type": "video", "video": "a.mp4"})], [], 'a part of type "video"'),
    ]:
        with pytest.raises(trtmc.Error, match=message):
            plain.model.generate(prompt, images=paths)


def test_what_is_not_implemented_fails_the_build_by_name(tmp_path):
    folder = tiny(tmp_path, "qwen2_5_vl")
    longrope = TEXT["rope_scaling"] | {"type": "longrope", "short_factor": [1] * 8}
    for file, change, named in [
        ("config", {"rope_scaling": {"type": "mrope"}}, "mrope_section"),
        ("config", {"rope_scaling": longrope}, "longrope"),
        ("config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("config", {"is_causal": False}, "is_causal"),
        ("preprocessor_config", {"do_resize": False}, "do_resize"),
        ("preprocessor_config", {"merge_size": 1}, "merge_size"),
    ]:
        before = (path := folder / f"{file}.json").read_text()
        edit_json(path, **change)
        with pytest.raises(trtmc.Error, match=named):
            trtmc.build(folder, tmp_path / "x.bundle")
        path.write_text(before)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_gives_transformers_greedy_tokens(tmp_path, case, target):
    Pair(case["checkpoint"], tmp_path, target).check_case(case)
