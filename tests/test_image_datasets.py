"""Reading and downloading the standard image datasets. Every download goes to a server on loopback."""

import gzip
import hashlib
import http.server
import os
import pickle
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock.vision import datasets, transforms
from oarlock.vision.datasets import _download, _images

from .image_files import archive, cifar_file, idx, image_tree, mnist_files, pixels
from .support import run


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "missing":
            return self.send_error(404)
        data = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        time.sleep({"silent": 0.3, "slow": 0.1}.get(fault, 0))
        if fault != "silent":
            self.wfile.write({"cut": data[:10], "wrong": bytes(len(data))}.get(fault, data))
        return None

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """The mirror. Nothing else can be reached, even if the mirror were ignored."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.faults, server.files = [], [], {}
        connect = socket.create_connection

        def connect_to_mirror(address, *args, **options):
            assert tuple(address) == server.server_address
            return connect(address, *args, **options)

        monkeypatch.setattr(socket, "create_connection", connect_to_mirror)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("OARLOCK_DATA_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("OARLOCK_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def offer(server, monkeypatch):
    def offer(route, path, owner, checksum):
        server.files[route] = Path(path).read_bytes()
        monkeypatch.setattr(owner, checksum, hashlib.md5(server.files[route]).hexdigest())

    return offer


@pytest.fixture
def cached(tmp_path, offer):
    """Where the mirror's CIFAR-10 will lie."""
    offer("/cifar/cifar-10-python.tar.gz", cifar_file(tmp_path), datasets.Cifar10, "data_md5")
    return tmp_path / "cache/cifar/cifar-10-python.tar.gz"


@pytest.mark.parametrize(
    "kind, mode, stem", [(datasets.MNIST, "train", "train"), (datasets.FashionMNIST, "test", "t10k")]
)
def test_mnist_is_downloaded_once(tmp_path, server, offer, kind, mode, stem):
    images, labels = mnist_files(tmp_path, 7)
    offer(f"/{kind.NAME}/{stem}-images-idx3-ubyte.gz", images, kind, f"{mode.upper()}_IMAGE_MD5")
    offer(f"/{kind.NAME}/{stem}-labels-idx1-ubyte.gz", labels, kind, f"{mode.upper()}_LABEL_MD5")
    kind(mode=mode)
    data = kind(mode=mode, download=False, transform=transforms.ToTensor())
    assert server.asked == list(server.files)
    ((x, y),) = ol.io.DataLoader(data, batch_size=7, num_workers=1)
    np.testing.assert_allclose(x.numpy(), pixels(7, 28, 28)[:, None] / 255, rtol=1e-6)
    assert y.tolist() == (pixels(7) % 10)[:, None].tolist()


def test_a_corrupt_cache_is_fetched_again(server, cached):
    with pytest.raises(FileNotFoundError, match=r"does not exist.*download=True"):
        datasets.Cifar10(download=False)
    datasets.Cifar10()
    cached.write_bytes(cached.read_bytes()[:-9])
    abandoned = cached.with_name(f"{cached.name}.0.part")
    abandoned.touch()
    with pytest.raises(FileNotFoundError, match="is corrupt"):
        datasets.Cifar10(download=False)
    assert len(datasets.Cifar10()) == 4 and len(server.asked) == 2 and not abandoned.exists()


@pytest.mark.parametrize(
    "fault, words", [("missing", "404"), ("cut", "MD5"), ("wrong", "MD5"), ("silent", "timed out")]
)
def test_a_failed_download_leaves_nothing_and_is_tried_twice(server, cached, monkeypatch, fault, words):
    if fault == "silent":
        monkeypatch.setattr(_download, "_SILENCE_SECONDS", 0.05)
    server.faults += [fault] * 2
    with pytest.raises(OSError, match=rf"Could not download http://127.*{words}.*OARLOCK_DATA_MIRROR"):
        datasets.Cifar10()
    assert [path.suffix for path in cached.parent.iterdir()] == [".lock"]
    monkeypatch.setattr(_download, "_SILENCE_SECONDS", 30)
    server.faults += ["cut"]
    assert len(datasets.Cifar10(mode="test")) == 2


@pytest.mark.parametrize("has_locks", [True, False])
def test_many_fetch_at_once(server, cached, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr(_download.fcntl, "flock", lambda *_: os.close(-1))
    server.faults += ["slow"] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: len(datasets.Cifar10()), range(4))) == [4] * 4
    assert len(server.asked) == 1 or not has_locks


def test_idx_files_may_be_unpacked(tmp_path):
    (tmp_path / "images").write_bytes(idx(pixels(3, 4, 5)))
    data = datasets.MNIST(tmp_path / "images", mnist_files(tmp_path, 3)[1], backend="cv2")
    data[2][0][:] = 0
    np.testing.assert_array_equal(data[2][0], pixels(3, 4, 5)[2])


@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "not a whole IDX file of images"),
        (idx(pixels(30)), "starts with 0x00000801"),
        (gzip.compress(idx(pixels(3, 28, 28)))[:-20], "not a whole IDX"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "does not fit its shape"),
        (idx(pixels(4, 28, 28)), "4 images, but .* 3 labels"),
    ],
    ids=["empty", "labels", "cut", "huge", "other split"],
)
def test_bad_idx_files(tmp_path, content, words):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match=words):
        datasets.MNIST(tmp_path / "bad", mnist_files(tmp_path, 3)[1])


def as_python_2_wrote(image):
    """The published files' form: protocol 2, with byte strings and NumPy's old module names."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x00\x0c\x00\x00" + image.tobytes() + b"tbU\x06labels]K\x07au."
    )


@pytest.mark.parametrize(
    "write",
    [
        as_python_2_wrote,
        lambda image: pickle.dumps({"data": image, "labels": np.array([7], ">i4")}, 2),
        lambda image: pickle.dumps({b"data": image, b"labels": [np.int64(7)]}, 4),
        lambda image: pickle.dumps({b"data": image, b"labels": np.array([7])}, 5),
    ],
    ids=["python 2", "2", "4", "5"],
)
def test_cifar_in_each_pickle_protocol(tmp_path, write):
    path = archive(tmp_path / "cifar.tgz", {"test_batch": write(pixels(1, 3072))})
    ((image, label),) = datasets.Cifar10(path, "test", backend="cv2")
    np.testing.assert_array_equal(image, pixels(1, 3072).reshape(3, 32, 32).transpose(1, 2, 0))
    assert label == 7


def test_cifar_runs_no_code_and_refuses_other_files(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    def batch(data):
        return {"test_batch": pickle.dumps({b"data": data, b"labels": [1]})}

    cases = {"asks for .*mkdir": batch(MakesFolder()), "dtype .O": batch(np.array([None])), "no member": {}}
    for words, members in (cases | {"reshape": batch(pixels(2, 3072))}).items():
        with pytest.raises(ValueError, match=words):
            datasets.Cifar10(archive(tmp_path / "bad.tgz", members), "test")
    assert not (tmp_path / "made").exists()
    (tmp_path / "cut.tgz").write_bytes(Path(cifar_file(tmp_path)).read_bytes()[:9000])
    with pytest.raises(ValueError, match="not a whole Cifar10 archive"):
        datasets.Cifar10(tmp_path / "cut.tgz")


def test_folders_filter_by_function_and_follow_the_backend(tmp_path, monkeypatch):
    root = image_tree(tmp_path / "tree")
    texts = datasets.DatasetFolder(root, loader=Path, is_valid_file=lambda path: path.endswith("txt"))
    assert [(path.name, label) for path, label in texts] == [("notes.txt", 0)]
    assert len(datasets.ImageFolder(root, extensions=".png", is_valid_file=lambda path: "/cat/" in path)) == 2
    with pytest.raises(TypeError, match=r"Image cannot be batched. Add ToTensor"):
        next(iter(ol.io.DataLoader(datasets.ImageFolder(root))))
    monkeypatch.setattr(_images, "_backend", "cv2")
    np.testing.assert_array_equal(datasets.ImageFolder(root)[0][0], pixels(4, 5, 3, seed=4))
    with pytest.raises(RuntimeError, match="subfolder for each class"):
        datasets.DatasetFolder(tmp_path / "tree/dog")
    with pytest.raises(FileNotFoundError, match="needs a folder"):
        datasets.ImageFolder(tmp_path / "nowhere")


def test_bad_arguments_fail_before_any_download(server):
    with pytest.raises(ValueError, match="'train' or 'test'"):
        datasets.MNIST(mode="valid")
    with pytest.raises(ValueError, match=r"'pil'.*'cv2'"):
        datasets.Cifar100(backend="torch")
    assert not server.asked


def test_the_digits_load_without_pillow_or_the_network_modules():
    heavy = "{'PIL', 'urllib.request', 'multiprocessing', 'numba'}"
    code = f"import sys, oarlock; oarlock.vision.datasets.Digits(); print({heavy} & set(sys.modules))"
    assert run(sys.executable, "-c", code).stdout == "set()\n"
