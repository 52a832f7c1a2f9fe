"""Decoding and resizing give Pillow's bytes. The code runs under the sanitizers."""

import io
import struct
import subprocess
import zlib

import numpy as np
import PIL
import pytest
from PIL import Image, ImageOps

from support.images import encoded, picture
from trtmc.libraries import locate_libraries

PICTURE = picture(67, 45)
ALPHA = picture(67, 45, seed=1).getchannel(0).point(lambda level: max(2 * level - 200, 0))
RGBA = Image.merge("RGBA", (*PICTURE.split(), ALPHA))
CMYK = Image.merge("CMYK", RGBA.split())
FRAMES = {"save_all": True, "append_images": [picture(67, 45, seed=2)]}
DEEP = np.random.default_rng(0).integers(0, 2**16, (45, 67, 4)).astype(">u2")


def png(width, height, depth, colour, rows, interlaced=0):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def interlaced_png():
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    pixels = np.asarray(PICTURE)
    rows = [row for y, x, dy, dx in (*passes, (1, 0, 2, 1)) for row in pixels[y::dy, x::dx]]
    return png(*PICTURE.size, 8, 2, rows, interlaced=1)


def turned(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(PICTURE, kind, exif=exif)


def with_profile(kind):
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    return encoded(PICTURE, kind, icc_profile=profile.tobytes())


JPEG = encoded(PICTURE, "JPEG")
FILES = {
    "jpeg": JPEG,
    **{f"jpeg-chroma-{n}": encoded(PICTURE, "JPEG", subsampling=n, quality=95) for n in (0, 1)},
    "jpeg-progressive": encoded(PICTURE, "JPEG", progressive=True),
    "jpeg-gray": encoded(PICTURE.convert("L"), "JPEG"),
    "jpeg-cmyk": encoded(CMYK, "JPEG"),
    "jpeg-rgb": encoded(PICTURE, "JPEG", keep_rgb=True),
    "jpeg-of-two-pictures": encoded(PICTURE, "MPO", **FRAMES),
    "jpeg-with-a-trailer": JPEG + b"more bytes",
    "jpeg-with-stray-bytes": JPEG.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "jpeg-turned-by-xmp": encoded(PICTURE, "JPEG", xmp=b'<x tiff:Orientation="6"/>'),
    **{f"jpeg-turned-{n}": turned("JPEG", n) for n in range(10)},
    **{f"{kind}-turned": turned(kind, 8) for kind in ("png", "webp", "tiff")},
    **{f"{kind}-profile": with_profile(kind) for kind in ("jpeg", "png")},
    **{
        f"png-{mode}": encoded(RGBA.convert(mode), "PNG")
        for mode in ("1", "L", "LA", "RGB", "RGBA")
    },
    "png-palette": encoded(PICTURE.quantize(200), "PNG"),
    "png-palette-2-bit": encoded(PICTURE.quantize(4), "PNG", transparency=1),
    "png-colour-key": encoded(PICTURE, "PNG", transparency=PICTURE.getpixel((0, 0))),
    "png-16-bit": png(67, 45, 16, 2, DEEP[..., :3]),
    "png-16-bit-alpha": png(67, 45, 16, 6, DEEP),
    "png-16-bit-gray": png(67, 45, 16, 0, DEEP[..., 0]),
    "png-interlaced": interlaced_png(),
    "png-animated": encoded(PICTURE, "PNG", **FRAMES),
    "webp": encoded(PICTURE, "WEBP"),
    "webp-alpha": encoded(RGBA, "WEBP"),
    "webp-lossless": encoded(RGBA, "WEBP", lossless=True, exact=True),
    "webp-animated": encoded(PICTURE, "WEBP", **FRAMES),
    "gif": encoded(PICTURE, "GIF"),
    "gif-transparent": encoded(PICTURE.quantize(8), "GIF", transparency=2),
    "gif-animated": encoded(PICTURE, "GIF", **FRAMES),
    **{f"tiff-{mode}": encoded(RGBA.convert(mode), "TIFF") for mode in ("1", "L", "RGB", "RGBA")},
    "tiff-palette": encoded(PICTURE.quantize(200), "TIFF"),
    "tiff-cmyk": encoded(CMYK, "TIFF"),
    "tiff-lzw": encoded(PICTURE, "TIFF", compression="tiff_lzw"),
    "tiff-16-bit-gray": encoded(Image.fromarray(DEEP[..., 0].astype(np.uint16)), "TIFF"),
    **{f"{k}-1x1": encoded(picture(1, 1), k) for k in ("jpeg", "png", "webp", "gif", "tiff")},
}
SAMPLES = ["jpeg", "jpeg-progressive", "png-RGB", "png-interlaced", "webp", "gif", "tiff-RGB"]


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I;16"):  # Pillow would clip these instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


@pytest.fixture
def read(sanitized_driver, tmp_path):
    """For each file's bytes, with the words that follow it: pixels, or an error's message."""

    def run(files, words=None):
        lines = ""
        for index, data in enumerate(files):
            (tmp_path / f"in {index}").write_bytes(data)
            more = " ".join(map(str, words[index])) if words else ""
            lines += f'"in {index}" out{index} {more}\n'
        done = subprocess.run(
            sanitized_driver, input=lines, text=True, capture_output=True, cwd=tmp_path
        )
        assert (done.returncode, done.stderr) == (0, "")
        results = []
        for index, line in zip(range(len(files)), done.stdout.splitlines(), strict=True):
            status, _, rest = line.partition(" ")
            if status == "ok":
                width, height = map(int, rest.split())
                rest = np.fromfile(tmp_path / f"out{index}", np.uint8).reshape(height, width, 3)
            results.append(rest)
        return results

    return run


@pytest.fixture(scope="module")
def sanitized_driver(sanitized):
    locate_libraries()
    return sanitized("image_driver")


def test_every_kind_of_file_decodes_as_in_pillow(read):
    results = zip(FILES.items(), read(FILES.values()), strict=True)
    assert [
        name for (name, data), ours in results if not np.array_equal(ours, by_pillow(data))
    ] == []


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_that_is_cut_short_is_an_error_or_has_lost_no_pixel(read, kind):
    data = FILES[kind]
    lengths = [*range(1, len(data), len(data) // 40), *range(len(data) - 30, len(data))]
    for index, result in enumerate(read([data[:length] for length in lengths])):
        if isinstance(result, str):
            assert result.startswith(f"in {index} is ")
        else:
            assert np.array_equal(result, by_pillow(data)), f"{lengths[index]} of {len(data)}"


def test_damage_that_a_format_can_reveal_is_an_error(read):
    middle = len(JPEG) * 3 // 4
    flipped = bytearray(FILES["png-RGB"])
    flipped[len(flipped) // 2] ^= 1
    rows = encoded(PICTURE, "JPEG", restart_marker_rows=1)
    overlong = rows.replace(b"\xff\xd0", b"\x55" * 40 + b"\xff\xd0")
    results = read([JPEG[:middle] + b"\xff\xd9", overlong, flipped])
    for result, kind in zip(results, ("JPEG", "JPEG", "PNG"), strict=True):
        assert f"is a {kind} file that is damaged" in result


def test_mutated_files_give_pixels_or_an_error_with_their_name(read):
    random, files = np.random.default_rng(0), []
    for kind in [*SAMPLES, "jpeg-turned-6", "gif-transparent", "tiff-lzw"] * 30:
        data = bytearray(FILES[kind])
        for place in random.integers(0, random.choice([200, len(data)]), 3):
            data[place] = random.integers(256)
        files.append(data)
    errors = {n: result for n, result in enumerate(read(files)) if isinstance(result, str)}
    assert 50 < len(errors) < len(files)
    assert all(message.startswith(f"in {index} is ") for index, message in errors.items())


def test_what_is_not_read_is_named(read):
    size = JPEG.index(b"\xff\xc0") + 5
    cases = {
        "empty": b"",
        "not in a known image format": b"hello",
        "a BMP file": encoded(PICTURE, "BMP"),
        "a PDF file": encoded(PICTURE, "PDF"),
        "an SVG": b'<svg xmlns="http://www.w3.org/2000/svg" width="4" height="4"/>',
        "a TIFF file whose pixels are not gray": encoded(PICTURE.convert("F"), "TIFF"),
        "15001 x 10000 pixels; the limit is 150000000": png(15001, 10000, 8, 2, DEEP),
        "65536 x 1 pixels; the limit": png(65536, 1, 8, 2, DEEP),
        "65000 x 65000 pixels; the limit": JPEG[:size] + b"\xfd\xe8" * 2 + JPEG[size + 4 :],
    }
    for index, (expected, result) in enumerate(zip(cases, read(cases.values()), strict=True)):
        assert result.startswith(f"in {index} is {expected}")


@pytest.mark.parametrize("name", ["nearest", "box", "bilinear", "bicubic", "lanczos"])
def test_any_window_of_any_resizing_has_the_bytes_of_pillow(read, name):
    random, files, words, expected = np.random.default_rng(len(name)), [], [], []
    for _ in range(150):
        width, height, *size = (int(2 ** random.uniform(0, 8)) for _ in range(4))
        if random.random() < 0.2:
            size[0] = width
        elif random.random() < 0.2:
            size[1] = height
        if int(PIL.__version__.partition(".")[0]) < 13:  # it has the passes in one order
            size[1] = max(size[1], height)
        levels = random.integers(-200, 456, (height, width, 3)).clip(0, 255)  # to overshoot
        image = Image.fromarray(levels.astype(np.uint8))
        left, top = (int(random.integers(-3, side + 1)) for side in size)
        kept = [int(random.integers(1, side + 4)) for side in size]
        if random.random() < 0.4:
            left, top, kept = 0, 0, size
        files.append(encoded(image, "PNG", compress_level=0))
        words.append([name, *size, left, top, *kept])
        resized = image.resize(size, Image.Resampling[name.upper()])
        expected.append(resized.crop((left, top, left + kept[0], top + kept[1])))
    results = zip(words, read(files, words), expected, strict=True)
    assert [case for case, ours, theirs in results if not np.array_equal(ours, theirs)] == []
