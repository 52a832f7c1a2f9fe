from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import T5Config

import trtmc
from support import families
from support.checkpoints import edit_json, randomise

pytestmark = pytest.mark.filterwarnings("ignore:We recommend keeping prediction length")

SERIES = {
    "context_length": 100,
    "prediction_length": 6,
    "input_patch_size": 8,
    "input_patch_stride": 8,
    "quantiles": [0.25, 0.5, 0.75],
    "use_reg_token": True,
}
TINY = {
    "d_model": 48,
    "d_kv": 16,
    "d_ff": 80,
    "num_layers": 2,
    "num_heads": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 9,
    "decoder_start_token_id": 0,
}
SWITCHES = {
    "plain": {},
    "no-reg-token": {"use_reg_token": False},
    "odd-patches": {"input_patch_size": 5, "input_patch_stride": 5},
    "five-quantiles": {"quantiles": [0.05, 0.3, 0.5, 0.6, 0.99]},
    "deeper-decoder": {"num_decoder_layers": 3},
    "epsilon": {"layer_norm_epsilon": 0.1},
}


def tiny(tmp_path, **switches):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting

    series = {key: switches.pop(key, value) for key, value in SERIES.items()}
    model = ChronosBoltModelForForecasting(T5Config(**TINY | switches, chronos_config=series))
    for name, weight in randomise(model).named_parameters():
        if name.endswith(".q.weight"):  # the model does not scale its scores
            weight.data *= TINY["d_kv"] ** -0.5
    model.save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def pipeline(checkpoint):
    from chronos import ChronosBoltPipeline

    return ChronosBoltPipeline.from_pretrained(checkpoint)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tiny(tmp_path_factory.mktemp("bolt"))
    return families.load(folder, folder.parent, families.CPU), pipeline(folder)


def wave(length, period=12, trend=0.1, level=10):
    """In float32, which is what the reference reads."""
    time, noise = np.arange(length), np.random.default_rng(length).normal(size=length)
    return np.float32(level + trend * time + 5 * np.sin(2 * np.pi * time / period) + noise)


def with_gaps(values):
    """Missing at both ends, here and there, and for whole patches."""
    values = values.copy()
    values[:3] = values[-2:] = values[::7] = values[-60:-25] = np.nan
    return values


def compare(model, reference, batch, limits, horizon=None, quantiles=None):
    """Errors are measured in standard deviations of each series."""
    results = model.forecast(batch, horizon=horizon, quantiles=quantiles)
    levels = quantiles or reference.quantiles
    for values, result in zip(batch, results, strict=True):
        expected = reference.predict_quantiles(torch.tensor(values), horizon, levels)[0][0].T
        read = values[-reference.model_context_length :]
        mean, deviation = np.nanmean(read), np.nanstd(read)
        assert list(result.quantiles) == levels
        ours, expected = ((np.ravel(it) - mean) / deviation for it in (result.values, expected))
        families.assert_within(ours, expected, limits)


def check(folder, target, horizons=(None, 14)):
    model, reference = families.load(folder, folder.parent, target), pipeline(folder)
    batch = [wave(2), wave(16), wave(17), wave(250), with_gaps(wave(90))]
    for horizon in horizons:
        compare(model, reference, batch, families.thresholds(__file__, target), horizon)


@pytest.mark.parametrize("target", families.TARGETS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_each_config_switch_matches_the_reference(tmp_path, switch, target):
    check(tiny(tmp_path, **SWITCHES[switch]), target)


@pytest.mark.parametrize("target", families.HALF_TARGETS)
def test_half_precision_matches_the_reference(tmp_path, target):
    check(tiny(tmp_path), target, horizons=[None])


def test_compiles_for_every_gpu_backend(tmp_path):
    families.check_compiles(tiny(tmp_path, num_layers=1), tmp_path)


@pytest.mark.parametrize("horizon", [1, 6, 7, 12, 20])
@pytest.mark.parametrize("quantiles", [[0.75, 0.25], [0.3], [0.7, 0.5, 0.25, 0.7]])
def test_any_horizon_and_quantiles_match_the_reference(pair, horizon, quantiles):
    limits = families.thresholds(__file__, families.CPU)
    compare(*pair, [wave(30), wave(98)], limits, horizon, quantiles)


@pytest.mark.parametrize("values", [[0.0] * 20, [0.5], [np.nan, -2.0, -2.0]])
def test_a_constant_series_matches_the_reference(pair, values):
    model, reference = pair
    expected = reference.predict(torch.tensor(values))[0]
    np.testing.assert_allclose(model.forecast(values).values, expected, rtol=2e-7, atol=1e-9)


def test_a_constant_that_binary_cannot_hold_has_no_deviation(pair):
    model, _ = pair
    around_zero = model.forecast([0.0] * 97).values
    np.testing.assert_allclose(model.forecast([0.1] * 97).values - 0.1, around_zero, atol=1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e11), (1e200, 0), (1e-200, 0)])
def test_a_series_beyond_float32_gives_the_same_forecast_on_its_scale(pair, scale, shift):
    model, values = pair[0], np.float64(wave(60))
    moved = model.forecast(values * scale + shift).values
    np.testing.assert_allclose((moved - shift) / scale, model.forecast(values).values, atol=1e-3)


def test_a_series_that_cannot_be_used_is_named_and_the_others_are_kept(pair):
    model, good = pair[0], wave(40)
    huge = np.tile([-1.7e308, 1.7e308], 20)
    batch = [[], good, [np.nan] * 3, [1, 2, -np.inf], [1.0] + [np.nan] * 100, huge, good]
    with pytest.raises(trtmc.BatchError) as failure:
        model.forecast(batch, horizon=9)
    words = {0: "no values", 2: "every value", 3: "infinite at index 2", 4: "last 100", 5: "finite"}
    assert failure.value.errors.keys() == words.keys()
    assert all(words[index] in message for index, message in failure.value.errors.items())
    for index in (1, 6):
        expected = model.forecast(good, horizon=9).values
        np.testing.assert_allclose(failure.value.results[index].values, expected, atol=1e-4)


def test_many_series_and_many_threads_give_what_each_gives_alone(pair):
    model, batch = pair[0], [wave(3 + length % 120) for length in range(300)]
    with ThreadPoolExecutor(4) as pool:
        alone = [it.values for it in pool.map(lambda it: model.forecast(it, horizon=8), batch)]
    together = [it.values for it in model.forecast(batch, horizon=8)]
    np.testing.assert_allclose(together, alone, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 2**31 - 1}, "expected 1 to"),
        ({"quantiles": [0.5, 0.9]}, "0.9, and this model was trained for 0.25 to 0.75"),
        ({"quantiles": [0.1]}, "trained for"),
        ({"quantiles": [np.nan]}, "quantile"),
    ],
)
def test_an_option_out_of_range_is_a_usage_error(pair, options, named):
    with pytest.raises(trtmc.UsageError, match=named):
        pair[0].forecast(wave(9), **options)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"chronos_config": SERIES | {"input_patch_stride": 4}}, "input_patch_stride"),
        ({"chronos_config": SERIES | {"quantiles": [0.5, 0.25, 0.75]}}, "quantiles"),
        ({"feed_forward_proj": "gated-gelu"}, "feed_forward_proj"),
        ({"decoder_start_token_id": 1}, "decoder_start_token_id"),
    ],
)
def test_what_is_not_implemented_fails_the_build_by_name(tmp_path, change, named):
    folder = tiny(tmp_path)
    edit_json(folder / "config.json", **change)
    with pytest.raises(trtmc.Error, match=named):
        trtmc.build(folder, tmp_path / "x.bundle")


@pytest.mark.parametrize("target", families.TARGETS + families.HALF_TARGETS)
@pytest.mark.parametrize("case", families.manifests(__file__))
def test_real_checkpoint_matches_the_reference(tmp_path, case, target):
    model = families.load(case["checkpoint"], tmp_path, target)
    batch = [wave(**shape) for shape in case["inputs"]]
    batch.append(with_gaps(batch[0]))
    reference, limits = pipeline(case["checkpoint"]), families.thresholds(__file__, target)
    compare(model, reference, batch, limits)
    if target["precision"] == "fp32":
        compare(model, reference, batch, limits, **case["options"])
