"""Small files in the formats of the standard image datasets."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
from PIL import Image


def pixels(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def mnist_files(folder, count=100):
    paths = folder / "images.gz", folder / "labels.gz"
    for path, array in zip(paths, (pixels(count, 28, 28), pixels(count) % 10)):
        path.write_bytes(gzip.compress(idx(array), 1))
    return [str(path) for path in paths]


def archive(path, members):
    with tarfile.open(path, "w:gz") as file:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"cifar/{name}")
            entry.size = len(data)
            file.addfile(entry, io.BytesIO(data))
    return str(path)


def cifar_file(folder, classes=10, protocol=2):
    names = ["data_batch_2", "test_batch", "data_batch_1"] if classes == 10 else ["train", "test"]
    key = b"labels" if classes == 10 else b"fine_labels"
    members = {
        name: pickle.dumps({b"data": pixels(2, 3072, seed=k), key: [k, classes - 1], b"filenames": [b"a"]}, protocol)
        for k, name in enumerate(names)
    }
    return archive(folder / "cifar.tar.gz", members | {"readme.html": b"<p>"})


def image_tree(folder):
    for seed, name in enumerate(["dog/b.png", "dog/a.BMP", "cat/deep/c.png", "cat/z.png", "loose.png"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(4, 5, 3, seed=seed) if seed else pixels(4, 5)).save(folder / name)
    (folder / "cat/notes.txt").write_text("no image")
    (folder / "empty").mkdir(exist_ok=True)
    return str(folder)
