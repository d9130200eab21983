"""One rank that follows pages of the manual, each in an empty folder and on a fresh prelude: FOLDER PAGE..."""

import gc
import importlib.util
import inspect
import os
import runpy
import sys
import unittest
from pathlib import Path

import oarlock as ol
import oarlock.distributed as dist
from oarlock.core.op import Op

from .pages import fragments_of, name_of

PRELUDE = str(Path(__file__).with_name("prelude.py"))


def follow(page):
    names = runpy.run_path(PRELUDE) | {"__name__": "__main__"}
    for block in fragments_of(page):
        if all(map(importlib.util.find_spec, block.said("needs"))):
            for code in block.said("given"):
                exec(compile(code, f"<given before {block}>", "exec"), names)
            exec(block.compiled(), names)
    for name, value in names.items():
        run_tests_of(name, value, page)


def run_tests_of(name, value, page):
    """The tests that a page shows, and those that it says an op gets from its samples."""
    if name.startswith("test_") and inspect.isfunction(value):
        value()
    elif isinstance(value, type) and issubclass(value, unittest.TestCase):
        unittest.defaultTestLoader.loadTestsFromTestCase(value).debug()
    elif isinstance(value, Op) and value.reference.__code__.co_filename == str(page):
        from .. import test_ops

        for sample in value.samples:
            test_ops.check_first_order(value, sample)
            test_ops.check_compiled(value, sample)


def main(folder, *pages):
    if "RANK" in os.environ:
        dist.init_parallel_env()
    for page in pages:
        (folder / page.stem).mkdir(exist_ok=True)
        os.chdir(folder / page.stem)
        follow(page)
        ol.disable_static()
        gc.collect()  # A page's Checkpointer holds the signals until it is dropped.
        dist.barrier()
        print("ran", name_of(page))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
