"""Image files as people have them, to upright RGB or a clear refusal."""

import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest

import furca
from furca.backends.pictures import Picture, checked_files
from tests.images.seeing import image, noise, saved

RED = (200, 30, 40)


def files(*images):
    return checked_files([furca.Message("user", images=images)])


def pixels(data):
    return np.asarray(files(furca.Image.of(data))[0].decode())


def flat(mode, colour):
    return PIL.Image.new(mode, (24, 16), colour)


def palette():
    bitmap = flat("P", 1)
    bitmap.putpalette([0, 0, 0, *RED])
    return bitmap


def claiming(width, height):
    """A PNG whose header gives this size."""
    data = saved(noise())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


COLOURS = {
    "jpeg": (saved(flat("RGB", RED), "JPEG"), RED),
    "progressive": (saved(flat("RGB", RED), "JPEG", progressive=True), RED),
    "cmyk": (saved(flat("CMYK", (55, 225, 215, 0)), "JPEG"), RED),
    "two views": (saved(flat("RGB", RED), "MPO", save_all=True, append_images=[noise()]), RED),
    "webp": (saved(flat("RGB", RED), "WEBP", lossless=True), RED),
    "gif": (saved(palette(), "GIF"), RED),
    "palette": (saved(palette()), RED),
    "grey": (saved(flat("L", 90)), (90,) * 3),
    "one bit": (saved(flat("1", 1)), (255,) * 3),
    "16-bit grey": (saved(flat("I;16", 90 * 257)), (90,) * 3),
    "clear 16-bit grey": (saved(flat("I;16", 9000), transparency=9000), (255,) * 3),
    "clear": (saved(flat("RGBA", (0, 0, 0, 0))), (255,) * 3),
    "half clear": (saved(flat("RGBA", (0, 0, 255, 128))), (127, 127, 255)),
    "clear grey": (saved(flat("LA", (0, 0))), (255,) * 3),
    "clear palette": (saved(palette(), transparency=1), (255,) * 3),
    "clear gif": (saved(palette(), "GIF", transparency=1), (255,) * 3),
    "clear colour": (saved(flat("RGB", RED), transparency=RED), (255,) * 3),
    "senseless exif": (saved(flat("RGB", RED), exif=b"Exif\0\0nonsense"), RED),
}


@pytest.mark.parametrize("name", COLOURS)
def test_every_kind_of_file_shows_its_colour(name):
    data, colour = COLOURS[name]
    np.testing.assert_allclose(pixels(data), np.broadcast_to(colour, (16, 24, 3)), atol=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photograph_is_turned_upright(kind):
    for orientation in range(1, 9):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        data = saved(noise(), kind, exif=exif)
        stored = PIL.Image.fromarray(pixels(saved(noise(), kind)))
        stored.info["exif"] = exif.tobytes()
        np.testing.assert_array_equal(pixels(data), PIL.ImageOps.exif_transpose(stored))
        assert pixels(data).shape[0] == (50 if orientation < 5 else 90)


def test_a_picture_of_low_detail_is_shrunk():
    (file,) = files(furca.Image.of(saved(noise(2000, 1000)), detail="low"))
    assert file.decode().size == (512, 256)


def test_a_files_name_is_not_an_image():
    with pytest.raises(furca.InvalidInputError, match="read_bytes"):
        furca.Image.of("photo.jpg")


def test_a_picture_is_known_by_its_pixels():
    changed = noise()
    changed.putpixel((89, 49), (1, 2, 3))
    same = [saved(noise()), saved(noise(), "WEBP", lossless=True)]
    others = [saved(changed), saved(flat("L", 9)), saved(flat("L", 9).resize((16, 24)))]
    digests = [Picture.of(file).digest for file in files(*map(furca.Image.of, same + others))]
    assert (digests[0] == digests[1], len(set(digests))) == (True, 4)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_file_that_is_cut_short_is_refused(kind):
    data = saved(noise(), kind)
    for length in (16, len(data) // 2, len(data) * 4 // 5):
        with pytest.raises(
            furca.InvalidInputError, match=r"messages\[0\] is (damaged|not a whole)"
        ):
            pixels(data[:length])


@pytest.mark.parametrize("kind", ["PNG", "GIF", "WEBP"])
def test_an_animation_is_refused(kind):
    with pytest.raises(furca.InvalidInputError, match="animated"):
        pixels(saved(noise(), kind, save_all=True, append_images=[noise(salt=1)]))


REFUSED = {
    "33 images, but the limit is 32": lambda: [image()] * 33,
    "9,000 x 8,000 pixels": lambda: [image(), furca.Image.of(claiming(9000, 8000))],
    "1 x 40,000 pixels": lambda: [furca.Image.of(claiming(1, 40_000))],
    "too many pixels": lambda: [furca.Image.of(claiming(30_000, 30_000))],
    "limit is 40": lambda: [furca.Image("data:image/png;base64," + "A" * 14_000_000)] * 4,
    "fetches none": lambda: [furca.Image("https://example.invalid/cat.png")],
    "not whole base64": lambda: [furca.Image("data:image/png;base64,AAAAA")],
    "not a whole PNG": lambda: [furca.Image("data:image/svg+xml;base64,PHN2Zy8+")],
}


@pytest.mark.parametrize("words", REFUSED)
def test_limits_are_checked_before_anything_is_decoded(words, monkeypatch):
    images, decoded = REFUSED[words](), []
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", decoded.append)
    with pytest.raises(furca.InvalidInputError, match=words):
        files(*images)
    assert not decoded
