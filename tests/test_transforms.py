"""vision.transforms: the random ones, mistakes, and what Paddle gets wrong or cannot do."""

import pickle

import numpy as np
import pytest
from PIL import Image

import oarlock as ol
from oarlock.vision import transforms as T

from .image_files import pixels

RGB = pixels(12, 16, 3)
KINDS = {
    "pil": lambda array: Image.fromarray(array.squeeze()),
    "array": np.copy,
    "tensor": lambda array: ol.to_tensor(array.transpose(2, 0, 1)),
}


@pytest.fixture(params=KINDS)
def image_of(request):
    return KINDS[request.param]


def hwc(image):
    return image.numpy().transpose(1, 2, 0) if isinstance(image, ol.Tensor) else np.atleast_3d(image)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop((14, 8), 1, pad_if_needed=True),
        T.RandomCrop(20, pad_if_needed=True, padding_mode="symmetric"),
        T.RandomResizedCrop(6),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.RandomRotation(40, "bilinear"),
        T.ColorJitter(0.4, (0.5, 1.5), 0.4, 0.1),
        T.RandomErasing(value="random"),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_random_transforms_repeat_from_the_seed_and_leave_the_shared_stream(image_of, transform, depth):
    image = image_of(RGB[..., :depth])

    def results(transform, count):
        ol.seed(5)
        return [hwc(transform(image)) for _ in range(count)], ol.rand([1]).item()

    first, after = results(transform, 12)
    np.testing.assert_array_equal(first, results(pickle.loads(pickle.dumps(transform)), 12)[0])
    assert len({each.tobytes() for each in first}) > 1 and after == results(transform, 0)[1]
    assert (first[0].dtype, first[0].shape[2]) == (np.uint8, depth)
    np.testing.assert_array_equal(hwc(image), RGB[..., :depth])


def test_random_boxes_keep_to_their_bounds():
    grid = np.arange(12).reshape(3, 4)
    assert {T.RandomCrop(2)(grid)[0, 0] for _ in range(200)} == {0, 1, 2, 4, 5, 6}
    grid = np.arange(6400).reshape(80, 80)
    for _ in range(20):
        box = T.RandomResizedCrop(80, (0.25, 0.25), (4, 4), "nearest")(grid)
        assert divmod(box[-1, -1] - box[0, 0], 80) == (19, 79)
        erased = T.RandomErasing(1, (0.0625, 0.0625), (4, 4), -1)(grid) < 0
        assert (erased.any(1).sum(), erased.any(0).sum()) == (40, 10)


def test_a_number_fills_every_channel(image_of):
    for filled in (T.pad(image_of(RGB), 1, 200), T.rotate(image_of(RGB), 45, fill=200)):
        assert hwc(filled)[0, 0].tolist() == [200] * 3
    assert hwc(T.pad(image_of(RGB), 1, (1, 2, 3)))[0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "change, expected",
    [
        (lambda x: T.center_crop(x, (16, 8)), np.pad(RGB[:, 4:12], [(2, 2), (0, 0), (0, 0)])),
        (lambda x: T.pad(x, (-1, 2), 0, "symmetric"), np.pad(RGB[:, 1:-1], [(2, 2), (0, 0), (0, 0)], "symmetric")),
        (lambda x: T.rotate(x, 360, "bilinear"), RGB),
        (lambda x: T.adjust_saturation(x, 1), RGB),
        (lambda x: T.RandomErasing(1, value=(1, 2, 3), inplace=True)(x) is x, True),
    ],
    ids=["small image", "negative padding", "whole turn", "saturation", "in place"],
)
def test_all_kinds_agree(image_of, change, expected):
    np.testing.assert_array_equal(hwc(change(image_of(RGB))), expected)


def test_no_saturation_is_grey(image_of):
    np.testing.assert_array_equal(hwc(T.adjust_saturation(image_of(RGB), 0)), hwc(T.to_grayscale(image_of(RGB), 3)))


def test_to_rgb_reverses_the_channels_in_either_layout():
    planes = RGB.transpose(2, 0, 1)
    for image in (planes, ol.to_tensor(planes)):
        np.testing.assert_array_equal(T.normalize(image, 0, 1, to_rgb=True), planes[::-1])


@pytest.mark.parametrize("change", [T.CenterCrop(5), T.Resize(7), T.Pad(2, 1), lambda x: T.rotate(x, 30, "bilinear")])
def test_a_batch_is_transformed_as_its_images_are(change):
    batch = ol.rand([2, 3, 8, 9])
    np.testing.assert_allclose(change(batch), np.stack([change(image).numpy() for image in batch]), atol=1e-6)


@pytest.mark.parametrize("mode", ["1", "P", "F", "I;16", "RGBA", "CMYK"])
def test_images_keep_their_mode(mode):
    image = Image.fromarray(RGB[..., 0]).convert(mode)
    for change in (
        T.Pad(2),
        T.Pad(2, padding_mode="edge"),
        T.RandomRotation(9),
        T.RandomErasing(1),
        T.HueTransform(0.1),
    ):
        assert change(image).mode == mode
    assert T.pad(image, 2, padding_mode="edge").getpalette() == image.getpalette()
    assert T.to_tensor(image).max() > 0.5


@pytest.mark.parametrize(
    "call, kind, words",
    [
        ("hflip([[1]])", TypeError, "hflip takes a PIL image, a NumPy array or a Tensor, not list"),
        ("hflip(tensor[0])", ValueError, r"CHW or NCHW, not one of \[12, 16\]"),
        ("to_tensor(array, 'NCHW')", ValueError, "CHW, HWC"),
        ("Normalize(0.5, 0.5)(array)", ValueError, r"3 means.*\[12, 16, 3\].*ToTensor"),
        ("Resize((1, 2, 3))", ValueError, "height, width"),
        ("resize(array, 0)", ValueError, "at least 1"),
        ("resize(array, 4, 'hamming')", ValueError, "resize an array is one of nearest"),
        ("resize(array[:0], 4)", ValueError, "empty image"),
        ("crop(tensor, -1, 0, 2, 2)", ValueError, "pad first"),
        ("Pad((1, 2, 3))", ValueError, "left, top, right, bottom"),
        ("Pad(1, padding_mode='wrap')", ValueError, "constant, edge"),
        ("pad(array, 1, (1, 2))", ValueError, "each of its 3"),
        ("RandomCrop(13)(array)", ValueError, "13 x 13 pixels of 12 x 16.*pad_if_needed"),
        ("RandomResizedCrop(4, (1, 0.5))", ValueError, "scale needs a range"),
        ("RandomHorizontalFlip(2)", ValueError, "from 0 to 1"),
        ("RandomRotation(-5)", ValueError, "0 or more"),
        ("ColorJitter(hue=0.7)", ValueError, "HueTransform"),
        ("adjust_hue(array, 0.7)", ValueError, "-0.5 to 0.5"),
        ("adjust_saturation(tensor[:2], 1)", ValueError, "1 or 3 channels"),
        ("Grayscale(2)(array)", ValueError, "1 or 3"),
        ("RandomErasing(1, value=(1, 2))(array)", ValueError, "3 channel"),
        ("ToTensor(keys='image')", ValueError, "list of names"),
        ("ToTensor(keys=['depth'])", NotImplementedError, "_apply_depth"),
        ("ToTensor(keys=['image', 'mask'])((array, array))", NotImplementedError, "_apply_mask"),
    ],
)
def test_mistakes_name_the_cure(call, kind, words):
    with pytest.raises(kind, match=words):
        eval(call, vars(T) | {"array": RGB, "tensor": T.to_tensor(RGB)})
