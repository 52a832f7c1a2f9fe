"""Steps whose results stay on the device, against the same steps made one at a time."""

import pytest

import trtmc
from support.decoders import Harness
from trtmc._runtime import Sequence

ODD = [0xAAAAAAAA]  # a mask over the harness's 32 logits


@pytest.mark.gpu
def test_chained_steps_give_the_tokens_of_separate_ones(tmp_path):
    decoder = Harness(tmp_path, ("cuda", "fp32")).decoder
    assert decoder.capabilities.device_results

    def steps(slots):
        """Each step turns the order of the sequences around."""
        for position in range(4):
            yield [
                Sequence(slot, position, 1, temperature=1, seed=i, allowed=ODD if i == 1 else [])
                for i, slot in enumerate(slots)
            ][:: -1 if position % 2 else 1]

    expected, tokens = [], [4, 9, 20]
    for sequences in steps([decoder.acquire() for _ in range(3)]):
        expected.append(decoder.step(sequences, tokens, logprobs=True))
        tokens = expected[-1].tokens[::-1]

    results, tokens = [], [4, 9, 20]
    for index, sequences in enumerate(steps([decoder.acquire() for _ in range(3)])):
        assert decoder.step(sequences, tokens, logprobs=True, stay_on_device=True).tokens == []
        tokens = [-4, -3, -2]
        if index > 0:
            with pytest.raises(trtmc.Error, match="the queue holds 2"):
                decoder.step(sequences, tokens, stay_on_device=True)
            results.append(decoder.collect())
    with pytest.raises(trtmc.Error, match="the queue holds 1"):
        decoder.step(sequences, tokens)
    with pytest.raises(trtmc.Error, match="token -5 is outside"):
        decoder.step(sequences, [-5, 0, 0], stay_on_device=True)
    results.append(decoder.collect())
    with pytest.raises(trtmc.Error, match="no step is queued"):
        decoder.collect()
    assert [(it.tokens, it.logprobs) for it in results] == [
        (it.tokens, it.logprobs) for it in expected
    ]


def test_a_decoder_on_the_host_refuses_to_queue(tmp_path):
    decoder = Harness(tmp_path, ("cpu", "fp32")).decoder
    sequences = [Sequence(decoder.acquire(), 0, 1)]
    with pytest.raises(trtmc.Error, match="does not keep results on the device"):
        decoder.step(sequences, [0], stay_on_device=True)
    with pytest.raises(trtmc.Error, match="does not keep results on the device"):
        decoder.collect()
    decoder.step(sequences, [0])
    with pytest.raises(trtmc.Error, match="token -2 is outside"):
        decoder.step(sequences, [-2])
