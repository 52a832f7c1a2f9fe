"""Reading, resampling and log-mel features, under the sanitizers."""

import io
import math
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy import signal
from transformers import WhisperFeatureExtractor as Extractor

from support.audio import RATE, babble, encode, tones


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def driver(sanitized):
    program = sanitized("audio_driver")
    library = next((Path(soundfile.__file__).parent / "_soundfile_data").glob("libsndfile*"))

    def run(*arguments, input=None, library=library, leaks=1):
        done = subprocess.run(
            [program, *map(str, arguments)],
            input=input,
            capture_output=True,
            env=os.environ
            | {"TRTMC_SNDFILE": str(library), "ASAN_OPTIONS": f"detect_leaks={leaks}"},
        )
        errors = done.stderr.decode(errors="replace")
        assert "Sanitizer" not in errors and "runtime error" not in errors, errors
        if done.returncode == 1:
            raise Refused(errors)
        assert done.returncode == 0, errors
        return np.frombuffer(done.stdout, np.float32)

    return run


@pytest.fixture
def read(driver, tmp_path):
    def run(data, source="path"):
        (tmp_path / "clip").write_bytes(data)
        return driver("samples", source, RATE, tmp_path / "clip")

    return run


def assert_close(ours, expected, tolerance):
    assert ours.shape == expected.shape
    assert np.abs(ours - expected).max() <= tolerance


def chunk(name, data):
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def with_lengths(wav, total, samples):
    assert wav[36:40] == b"data"
    return wav[:4] + struct.pack("<I", total) + wav[8:40] + struct.pack("<I", samples) + wav[44:]


# ------------------------------------------------------------------------------------ formats


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 32000, 44100, 48000, 88200, 96000])
def test_every_rate_gives_the_same_sound(read, rate):
    assert_close(read(encode(tones(1, rate), rate, subtype="FLOAT")), tones(1), 1e-4)


@pytest.mark.parametrize("source", ["path", "bytes"])
@pytest.mark.parametrize(
    ("format", "subtype", "tolerance"),
    [
        ("WAV", "PCM_U8", 2**-7),
        ("WAV", "PCM_16", 2**-14),
        ("WAV", "PCM_24", 1e-6),
        ("WAV", "PCM_32", 1e-7),
        ("WAV", "FLOAT", 1e-7),
        ("WAV", "DOUBLE", 1e-7),
        ("WAV", "ULAW", 0.02),
        ("WAVEX", "PCM_24", 1e-6),
        ("RF64", "PCM_16", 2**-14),
        ("W64", "PCM_16", 2**-14),
        ("AIFF", "PCM_16", 2**-14),
        ("AU", "PCM_16", 2**-14),
        ("CAF", "PCM_16", 2**-14),
        ("FLAC", "PCM_24", 1e-6),
        ("MP3", None, 0.05),
        ("OGG", "VORBIS", 0.05),
        ("OGG", "OPUS", 0.1),
    ],
)
def test_every_encoding_gives_the_mean_of_its_channels(read, format, subtype, tolerance, source):
    stereo = np.stack([tones(1.5), tones(1.5, pitches=[500])], 1)
    assert_close(read(encode(stereo, RATE, format, subtype), source), stereo.mean(1), tolerance)


def test_six_channels_are_mixed(read):
    channels = np.stack([tones(1, pitches=[200 * n]) for n in range(1, 7)], 1)
    assert_close(read(encode(channels, subtype="FLOAT")), channels.mean(1), 1e-6)


def test_other_chunks_are_not_heard(read):
    wav = encode(tones(1))
    body = b"WAVE" + chunk(b"JUNK", b"x" * 27) + wav[12:36] + chunk(b"bext", bytes(602))
    body += wav[36:] + chunk(b"LIST", b"INFO" + chunk(b"INAM", b"title\0")) + chunk(b"id3 ", b"abc")
    assert_close(read(chunk(b"RIFF", body)), tones(1), 2**-14)


@pytest.mark.parametrize(
    ("total", "samples"),
    [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000), (0x80000024, 0x80000000)],
)
def test_a_header_without_a_length_is_read_to_the_end(driver, read, total, samples):
    wav = with_lengths(encode(tones(1)), total, samples)
    assert_close(read(wav), tones(1), 2**-14)
    assert_close(driver("samples", "path", RATE, "/dev/stdin", input=wav), tones(1), 2**-14)


def test_a_flac_without_a_length_is_read_to_the_end(read):
    flac = bytearray(encode(tones(1), format="FLAC"))
    flac[22:26] = bytes(4)
    assert_close(read(flac), tones(1), 2**-14)


def test_an_mp3_without_a_length_is_read_to_the_end(read):
    """Its first frames are its largest, so a length estimated from them is far too short."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, RATE)
    mp3 = encode(np.concatenate([noise, np.zeros(8 * RATE), tones(1)]), format="MP3")
    mp3 = mp3[mp3.index(mp3[:2], mp3.index(b"Xing") + 150) :]
    assert soundfile.info(io.BytesIO(mp3)).duration < 8
    samples = read(mp3)
    assert len(read(mp3[:-20])) == len(samples) - 576  # as a recorded stream ends
    assert 10 <= len(samples) / RATE < 10.2
    assert np.abs(samples[-RATE:]).max() > 0.5


def test_an_mp3_with_tags_is_read(read):
    mp3 = encode(tones(1), format="MP3")
    cover = b"ID3\3\0\0\0\4\0\0" + bytes(4 << 14)
    ape = b"cover" * 2000 + b"APETAGEX" + bytes(24)
    assert_close(read(cover + mp3 + ape + b"TAG" + bytes(125)), read(mp3), 0)


# ------------------------------------------------------------------------------------ bad input


@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "AU", "FLAC", "MP3", "OGG"])
@pytest.mark.parametrize("share", [0.7, 0.95])
def test_a_file_that_was_cut_short_is_named(read, format, share):
    data = encode(babble(4), format=format)
    with pytest.raises(Refused, match=r"cannot read \S+/clip: it is damaged"):
        read(data[: int(len(data) * share)])


@pytest.mark.parametrize("format", ["FLAC", "MP3", "OGG"])
def test_a_file_with_a_hole_is_refused(read, format):
    data = bytearray(encode(babble(12), format=format))
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    with pytest.raises(Refused, match="it is damaged"):
        read(data)


@pytest.mark.parametrize(("format", "message"), [("MP3", "joined"), ("OGG", "several Ogg streams")])
def test_joined_files_are_not_taken_for_their_first_part(read, format, message):
    with pytest.raises(Refused, match=message):
        read(encode(babble(4), format=format) + encode(babble(4, seed=1), format=format))


def with_sample(value):
    return encode(np.insert(tones(1), 9000, value), subtype="FLOAT")


def flac_of_a_year():
    flac = bytearray(encode(tones(1), format="FLAC"))
    flac[21] |= 0x0F
    return flac


BAD = {
    "empty": (lambda: b"", "it is empty"),
    "no-samples": (lambda: encode(np.zeros(0)), "it has no samples"),
    "text": (lambda: b"<html>Not found</html>" * 9, "not recognised; expected WAV"),
    "half-a-header": (lambda: encode(tones(1))[:30], "damaged"),
    "mp3-header": (lambda: encode(tones(1), format="MP3")[:60], "no audio was found"),
    "m4a": (lambda: b"\0\0\0\x20ftypM4A " + bytes(99), "M4A .* `ffmpeg -i INPUT output.wav`"),
    "webm": (lambda: b"\x1a\x45\xdf\xa3" + bytes(99), "WebM .* `ffmpeg"),
    "nan": (lambda: with_sample(np.nan), "sample 9000 is nan"),
    "infinite": (lambda: with_sample(np.inf), "sample 9000 is inf"),
    "unscaled": (lambda: with_sample(20000), "sample 9000 is 20000.* divide"),
    "slow": (lambda: encode(tones(1), 1), "rate is 1 Hz; expected 1000 to 768000"),
    "fast": (lambda: encode(tones(1), 10**9), "rate is 1000000000 Hz"),
    "channels": (lambda: encode(np.zeros((9, 65))), "65 channels; expected 1 to 64"),
    "long": (flac_of_a_year, "over 100 hours"),
}


@pytest.mark.parametrize("source", ["path", "bytes"])
@pytest.mark.parametrize("case", BAD)
def test_what_cannot_be_used_is_named_with_its_cause(read, case, source):
    make, message = BAD[case]
    with pytest.raises(Refused, match=rf"cannot read \S+/clip: .*{message}"):
        read(make(), source)


def test_a_path_that_is_no_file_is_named(driver, tmp_path):
    for path, message in [(tmp_path / "absent", "No such file"), (tmp_path, "it is a folder")]:
        with pytest.raises(Refused, match=f"{path}: {message}"):
            driver("samples", "path", RATE, path)


def test_a_missing_library_says_what_to_install(driver, tmp_path):
    (tmp_path / "clip").write_bytes(encode(tones(1)))
    with pytest.raises(Refused, match="TRTMC_SNDFILE"):
        driver("samples", "path", RATE, tmp_path / "clip", library=tmp_path / "absent.so")


@pytest.mark.parametrize("format", ["WAV", "AIFF", "RF64", "AU", "FLAC", "MP3", "OGG"])
def test_damaged_headers_are_read_or_refused(driver, tmp_path, format):
    data, random = encode(tones(0.1), format=format), np.random.default_rng(0)
    paths = [tmp_path / str(index) for index in range(60)]
    for index, path in enumerate(paths):
        changed = np.frombuffer(data, np.uint8).copy()
        changed[random.integers(0, 90, index % 3)] = random.integers(0, 256, index % 3)
        path.write_bytes(changed[: None if index % 3 or not index else random.integers(120)])
    counts = driver("survives", RATE, *paths, leaks=0)  # libsndfile leaks on a bad Vorbis header
    assert len(counts) == len(paths)
    assert counts[0] == 1600
    assert -1 in counts


# ------------------------------------------------------------------------------------ resampling


@pytest.fixture
def resample(driver, tmp_path):
    def run(samples, source, target, piece=10**6):
        samples.astype(np.float32).tofile(tmp_path / "raw")
        return driver("resample", source, target, piece, tmp_path / "raw")

    return run


@pytest.mark.parametrize("count", [1, 50, 6001])
@pytest.mark.parametrize(
    ("source", "target"),
    [(8000, RATE), (11025, RATE), (44100, RATE), (48000, RATE), (16001, RATE), (RATE, 44100)],
)
def test_resampling_matches_scipy_however_the_input_is_divided(resample, source, target, count):
    noise = np.random.default_rng(0).uniform(-1, 1, count)
    most = max(source, target) // math.gcd(source, target)
    kernel = signal.firwin(64 * most + 1, 0.95 / most, window=("kaiser", 8))
    whole = resample(noise, source, target)
    assert_close(whole, signal.resample_poly(noise, target, source, window=kernel), 5e-5)
    assert_close(resample(noise, source, target, piece=7), whole, 0)


@pytest.mark.parametrize("rate", [22050, 44101, 96000, 768000])
def test_resampling_keeps_speech_and_removes_what_would_alias(resample, rate):
    kept = tones(0.25, pitches=[6900])
    assert_close(resample(tones(0.25, rate, [6900]), rate, RATE), kept, 2e-4)
    assert np.abs(resample(tones(0.25, rate, [8300]), rate, RATE)).max() < 1e-4


# ------------------------------------------------------------------------------------ features


def check_windows(driver, tmp_path, samples, extractor, firsts):
    size, bands = extractor.nb_max_frames, extractor.feature_size
    extractor.mel_filters.T.astype(np.float32).tofile(tmp_path / "filters")
    (tmp_path / "clip").write_bytes(data := encode(samples, subtype="FLOAT"))
    samples = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    whole = extractor(samples, sampling_rate=RATE, truncation=False).input_features[0].T
    given = (tmp_path / "clip", tmp_path / "filters", extractor.n_fft, size, *firsts)
    for first, row in zip(firsts, driver("windows", *given).reshape(len(firsts), -1), strict=True):
        expected = whole[first : first + size]
        assert row[0] == len(expected)
        assert row[1] == np.abs(samples[first * 160 : (first + len(expected)) * 160]).max(initial=0)
        padded = np.pad(expected, [(0, size - len(expected)), (0, 0)])
        assert_close(row[2:].reshape(size, bands), padded, 1e-4)


@pytest.mark.parametrize("bands", [80, 128])
def test_features_of_a_full_window_match_transformers(driver, tmp_path, bands):
    check_windows(driver, tmp_path, babble(30), Extractor(bands), [0])


@pytest.mark.parametrize("count", [1, 199, 15999, 16000, 16001, 16160, 32768, 32769, 40999])
@pytest.mark.parametrize("fft", [400, 512, 322])
def test_features_at_the_ends_match_transformers(driver, tmp_path, count, fft):
    extractor = Extractor(20, chunk_length=1, n_fft=fft)
    check_windows(driver, tmp_path, babble(count / RATE), extractor, [0, 37, 99, 190])


@pytest.mark.parametrize("seconds", [7.3, 25.01], ids=["kept", "read-twice"])
def test_every_window_is_scaled_by_the_loudest_part_of_the_recording(driver, tmp_path, seconds):
    samples = babble(seconds)
    samples[:-RATE] *= 1e-3
    firsts = [0, 0, 64, 164, 600, int(seconds * 100) - 40]
    check_windows(driver, tmp_path, samples, Extractor(chunk_length=1), firsts)


def test_features_of_silence_match_transformers(driver, tmp_path):
    check_windows(driver, tmp_path, np.zeros(9000), Extractor(chunk_length=1), [0])
