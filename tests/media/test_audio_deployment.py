"""A deployed speech model brings the library that reads its files."""

from importlib import metadata

import pytest
import soundfile

import trtmc
from support.audio import RATE, babble
from support.deployments import deployed, foreign, opened_paths


@pytest.mark.hub
@pytest.mark.manifest(checkpoint="openai/whisper-tiny", lane="premerge")
def test_a_deployment_reads_audio_by_itself(tmp_path):
    path = tmp_path / "speech.flac"
    soundfile.write(path, babble(2), RATE)
    bundle = trtmc.build("openai/whisper-tiny", tmp_path / "x.bundle")
    files = trtmc.deploy(bundle, tmp_path / "first").files
    assert not [name for name in files if "vips" in name]
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    licence = next(file for file in metadata.files("soundfile") if file.name == "COPYING")
    assert (folder / "licenses/libsndfile-COPYING").read_bytes() == licence.read_binary()

    words = ("transcribe", folder / "model.bundle", "--input", path)
    expected = trtmc.load(bundle).transcribe(path).text
    assert expected
    assert deployed(folder).json(*words)["text"] == expected
    opened = opened_paths(folder / "bin/trtmc", *words, scratch=tmp_path)
    assert foreign(opened, folder) == {str(path)}
    assert [name for name in opened if name.startswith(f"{folder}/") and "libsndfile" in name]
