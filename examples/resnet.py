"""Train a small ResNet on MNIST, Fashion-MNIST or CIFAR-10 with one call of `Model.fit`.

launch --nproc 2 examples/resnet.py                                    downloads MNIST
python examples/resnet.py cifar10 --data cifar-10-python.tar.gz        in one process, from your own copy
launch examples/resnet.py --replicas 8 --checkpoint-dir runs/resnet    resumes to the same bits on 1 to 8 ranks
"""

import argparse
import math
import sys
from pathlib import Path

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.vision import datasets
from oarlock.vision import transforms as T
from oarlock.vision.models import BasicBlock
from options import count, rate

DATASETS = {"mnist": datasets.MNIST, "fashion-mnist": datasets.FashionMNIST, "cifar10": datasets.Cifar10}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", nargs="?", choices=DATASETS, default="mnist", help="(default: %(default)s)")
    parser.add_argument("--data", type=Path, help="the folder of its files, or CIFAR's archive (default: download)")
    parser.add_argument("--epochs", type=count, default=2, help="(default: %(default)s)")
    parser.add_argument("--batch-size", type=count, default=64, help="rows for each replica (default: %(default)s)")
    parser.add_argument("--blocks", type=count, default=1, help="in each stage: 1, the default, is ResNet-8; 3 is -20")
    parser.add_argument("--learning-rate", type=rate, default=5e-3, help="at the start (default: %(default)s)")
    parser.add_argument("--replicas", type=count, help="train as so many, whatever the ranks (default: one a rank)")
    parser.add_argument("--checkpoint-dir", type=Path, help="save the run there, and resume from it")
    return parser.parse_args()


def find(folder: Path, pattern: str) -> Path:
    for path in sorted(folder.glob(pattern)):
        if path.is_file():
            return path
    raise FileNotFoundError(f"There is no {folder / pattern}. Give --data the dataset's folder, or leave it out.")


def load(name: str, path: Path | None, mode: str) -> ol.io.Dataset:
    if name == "cifar10":
        archive = find(path, "cifar-10-python.tar*") if path and not path.is_file() else path
        augment = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()] if mode == "train" else []
        return DATASETS[name](archive, mode, T.Compose([*augment, T.ToTensor()]))
    split = "train" if mode == "train" else "t10k"
    files = [find(path, f"{split}-{kind}*-ubyte*") if path else None for kind in ("images", "labels")]
    return DATASETS[name](*files, mode, T.ToTensor())


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Layer:
    return nn.Sequential(nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False), nn.BatchNorm2D(outputs))


def resnet(channels: int, blocks: int) -> nn.Layer:
    layers = [convolution(channels, 16, 3), nn.ReLU()]
    for inputs, outputs, stride in (16, 16, 1), (16, 32, 2), (32, 64, 2):
        shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else None
        layers.append(BasicBlock(inputs, outputs, stride, shortcut))
        layers.extend(BasicBlock(outputs, outputs) for _ in range(blocks - 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(64, 10))


def main() -> None:
    args = parse_arguments()
    try:
        train, test = (load(args.dataset, args.data, mode) for mode in ("train", "test"))
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    ol.seed(0)
    model = ol.Model(resnet(3 if args.dataset == "cifar10" else 1, args.blocks))
    steps = args.epochs * math.ceil(len(train) / args.batch_size / (args.replicas or dist.get_world_size()))
    schedule = ol.optimizer.lr.PolynomialDecay(args.learning_rate, steps, end_lr=0)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), ol.metric.Accuracy())
    model.fit(
        train,
        batch_size=args.batch_size,
        epochs=args.epochs,
        replicas=args.replicas,
        checkpoint_dir=args.checkpoint_dir,
    )

    result = model.evaluate(test, batch_size=256, verbose=0)
    if dist.get_rank() == 0:
        print(f"test accuracy {result['acc']:.2%} on {len(test):,} images")


if __name__ == "__main__":
    main()
