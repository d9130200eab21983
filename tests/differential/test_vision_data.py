"""vision.transforms and vision.datasets."""

import os
import re

import numpy as np
import pytest
from PIL import Image

from ..image_files import cifar_file, image_tree, mnist_files, pixels
from .support import uniform

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RGB = pixels(13, 18, 3)
IMAGES = {
    "pil": lambda: Image.fromarray(RGB),
    "grey pil": lambda: Image.fromarray(RGB[..., 0]),
    "bytes": RGB.copy,
    "floats": lambda: RGB.astype("float32"),
    "grey": RGB[..., 0].copy,
    "one channel": RGB[..., :1].copy,
}
ALL = "pil, grey pil, bytes, floats, grey, one channel, tensor"
COLOUR = "pil, bytes, floats, tensor"
DEEP = f"{COLOUR}, grey pil, one channel"
ARRAYS = "bytes, floats, grey"

# A call of vision.transforms on x, and the kinds of image for which Paddle gets it right.
CALLS = {
    "to_tensor(x)": ALL,
    "ToTensor('HWC')(x)": ALL,
    "Transpose()(x)": ALL,
    "Transpose(order=(1, 0, 2))(x)": ALL,
    "Normalize([1, 2, 3], (4.0, 5.0, 6.0), 'HWC')(x)": "pil, bytes, floats, one channel",
    "normalize(x, [1, 2, 3], [4, 5, 6], data_format='HWC', to_rgb=True)": "pil, bytes",
    "Normalize([127.5], [64.0])(x)": "grey pil, grey, tensor",
    "Compose([ToTensor(), Normalize(0.5, 0.25)])(x)": "pil, grey pil, bytes, tensor",
    "Compose([Transpose(), Normalize([1, 2, 3], [4, 5, 6])])(x)": "pil, bytes",
    "Resize(7)(x)": ALL,
    "Resize(13)(x)": COLOUR,
    **{
        f"resize(x, {size}, '{interpolation}')": kinds
        for size in (20, (5, 6), [26, 9])
        for interpolation, kinds in {
            "nearest": ALL,
            "bilinear": ALL,
            "bicubic": ALL,
            "area": f"{ARRAYS}, tensor",
            "lanczos": f"{ARRAYS}, pil",
            "box": "pil",
            "hamming": "pil",
        }.items()
    },
    "crop(x, 2, 3, 4, 5)": DEEP,
    "crop(x, 10, 12, 9, 9)": COLOUR,
    "crop(x, -1, -2, 4, 5)": "pil",
    "CenterCrop(8)(x)": DEEP,
    "center_crop(x, (6, 15))": COLOUR,
    "center_crop(x, (16, 5))": "pil",
    "hflip(x)": f"{COLOUR}, grey",
    "vflip(x)": ALL,
    "Pad(2)(x)": ALL,
    "pad(x, [1, 2], 9)": "grey pil, grey, one channel, tensor",
    "Pad((1, 2, 3, 0), fill=(7, 8, 9))(x)": "pil, bytes, floats",
    "pad(x, 1, 'red')": "pil",
    "pad(x, (1, 2, 3, 4), padding_mode='edge')": ALL,
    "Pad((3, 2), 0, 'reflect')(x)": ALL,
    "pad(x, (1, 2, 3, 4), padding_mode='symmetric')": f"{ARRAYS}, pil, grey pil",
    "rotate(x, 25)": f"{COLOUR}, grey, one channel",
    "rotate(x, 180, expand=True)": "pil, bytes",
    "rotate(x, -70, 'bilinear')": COLOUR,
    "rotate(x, 25, 'bilinear', True, fill=(7, 8, 9))": COLOUR,
    "rotate(x, 200, 'nearest', True, [3, 4], [7, 8, 9])": COLOUR,
    "rotate(x, 25, 'bicubic', center=(3, 4))": "pil, bytes, floats",
    "rotate(x, 25, 'bilinear', fill=None)": "pil, tensor",
    "rotate(x, 25, 'area')": "bytes",
    "rotate(x, 25, fill=200)": "pil, grey, tensor",
    "Grayscale()(x)": f"{COLOUR}, grey pil",
    "to_grayscale(x, 3)": COLOUR,
    "adjust_brightness(x, 0.4)": ALL,
    "adjust_brightness(x, 1.7)": COLOUR,
    "adjust_contrast(x, 0.4)": "pil, grey pil, bytes, grey, one channel, tensor",
    "adjust_contrast(x, 1.7)": "pil, bytes, tensor",
    "functional.adjust_saturation(x, 0.4)": "pil, grey pil, tensor",
    "functional.adjust_saturation(x, 1.7)": "pil, tensor",
    "adjust_hue(x, 0.2)": f"{COLOUR}, grey pil",
    "adjust_hue(x, -0.5)": COLOUR,
    "erase(x, 1, 2, 3, 4, 1)": "pil, bytes, grey, tensor",
    "erase(x, 1, 2, 30, 4, np.array([7, 8, 9]))": "pil, bytes, floats",
    "[erase(x, 1, 2, 3, 4, 1, inplace=True), x]": "bytes",
    # Random transforms, left with no choice.
    "RandomHorizontalFlip(1)(x)": COLOUR,
    "RandomHorizontalFlip(prob=0)(x)": "bytes",
    "RandomVerticalFlip(1)(x)": COLOUR,
    "RandomCrop((17, 20), padding=(1, 2), padding_mode='edge')(x)": COLOUR,
    "RandomResizedCrop(6, (4, 4), (1, 1), 'nearest')(x)": COLOUR,
    "RandomResizedCrop((6, 9), scale=(4, 4), ratio=(2, 3))(x)": COLOUR,
    "RandomRotation((25, 25), 'bilinear', True, None, (1, 2, 3))(x)": COLOUR,
    "BrightnessTransform((0.5, 0.5))(x)": COLOUR,
    "SaturationTransform([0.5, 0.5])(x)": "pil, tensor",
    "ContrastTransform(0)(x)": COLOUR,
    "HueTransform((0.1, 0.1))(x)": "pil, tensor",
    "ColorJitter(brightness=(1.5, 1.5))(x)": COLOUR,
    "RandomErasing(1, (1, 1), (1, 1))(x)": "pil, bytes, tensor",
    "CenterCrop(4, keys=('image', 'image'))((x, x, 'label'))": "pil, bytes",
}


def described(result):
    if isinstance(result, list | tuple):
        return [described(each) for each in result]
    if isinstance(result, Image.Image):
        return result.mode, np.asarray(result)
    return (str(result.dtype), result.astype("float64")) if isinstance(result, np.ndarray) else result


def needs_opencv(fw):
    if fw.__name__ == "paddle":
        pytest.importorskip("cv2")


@pytest.mark.parametrize("call, kind", [(call, kind) for call, kinds in CALLS.items() for kind in kinds.split(", ")])
def test_transform(compare, call, kind):
    def apply(fw, x):
        return described(eval(call, vars(fw.vision.transforms) | {"x": x, "np": np}))

    def apply_to_image(fw):
        if "pil" not in kind:
            needs_opencv(fw)
        return apply(fw, IMAGES[kind]())

    if kind == "tensor":
        return compare(apply, uniform(0, 1, 3, 13, 18), tol=1e-4)
    # OpenCV computes bytes in fixed point, so they may differ by one.
    is_rounded = re.search("hue" if kind == "floats" else "resize|rotat|gray|hue", call, re.IGNORECASE)
    return compare(apply_to_image, tol=1 / 200 if is_rounded and "pil" not in kind else 1e-4)


@pytest.mark.parametrize(
    "call",
    ["hflip(x)", "to_grayscale(x, 3)", "adjust_contrast(x, 0.5)", "adjust_hue(x, 0.3)", "Normalize(0.5, 2.0)(x)"],
)
def test_transform_of_a_batch(compare, call):
    compare(lambda fw, x: eval(call, vars(fw.vision.transforms) | {"x": x}), uniform(0, 1, 2, 3, 4, 5), tol=1e-4)


@pytest.mark.parametrize("mode", ["1", "P", "I", "I;16", "F", "RGBA", "CMYK", "YCbCr"])
def test_to_tensor_of_each_mode(compare, mode):
    image = Image.fromarray(RGB[..., 0]).convert(mode)
    if mode != "1":  # Paddle's bytes overflow.
        compare(lambda fw: fw.vision.transforms.to_tensor(image))
    compare(lambda fw: described(fw.vision.transforms.center_crop(image, 4)))


def test_a_subclass_with_keys(compare):
    def case(fw):
        class Shift(fw.vision.transforms.BaseTransform):
            def _get_params(self, inputs):
                return len(inputs)

            def _apply_image(self, image):
                return image + self.params

            _apply_depth = _apply_image

        return Shift(["image", "depth"])((1, 2, 3)), Shift()(1), Shift(("image", "mask"))((5,)), Shift().keys

    compare(case)


@pytest.mark.parametrize("backend", [None, "pil", "cv2"])
@pytest.mark.parametrize("transform", [None, "ToTensor", "Transpose"])
@pytest.mark.parametrize("name, mode", [("MNIST", "train"), ("Cifar10", "train"), ("Cifar100", "TEST")])
def test_datasets_in_memory(compare, tmp_path, name, mode, transform, backend):
    files = mnist_files(tmp_path) if name == "MNIST" else [cifar_file(tmp_path, int(name[5:]))]

    def case(fw):
        change = transform and getattr(fw.vision.transforms, transform)()
        data = getattr(fw.vision.datasets, name)(*files, mode, change, False, backend)
        return len(data), data.mode, data.backend, described([data[0], data[-1]])

    compare(case)


@pytest.mark.parametrize("name", ["DatasetFolder", "ImageFolder"])
@pytest.mark.parametrize(
    "options", [{}, {"extensions": [".TXT"], "loader": os.path.basename, "transform": len}], ids=["default", "own"]
)
def test_folders(compare, tmp_path, name, options):
    root = image_tree(tmp_path)

    def case(fw):
        data = getattr(fw.vision.datasets, name)(root, **options)
        facts = [getattr(data, key, None) for key in ("classes", "class_to_idx", "targets")]
        return str(data.samples).replace(root, ""), facts, described([data[k] for k in range(len(data))])

    compare(case)
