"""The progress of `fit`: on an emulated terminal, alone and through `launch`, and in a file."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import struct
import sys
import termios

import pytest

from oarlock_launch.bar import Status, render

from .fitting import prepared, samples
from .jobs import Job, wait_until
from .support import LAUNCH, write_script

pyte = pytest.importorskip("pyte")

SCRIPT = """
import logging
logging.basicConfig(format="%(message)s", level="INFO")

class Chatter(ol.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.is_slow = epoch > 0

    def on_train_batch_end(self, step, logs=None):
        if self.is_slow:
            time.sleep(0.05)
        elif step % 500 == 0:
            print("said", end=" ", flush=step == 0)
            print(rank, step)
            logging.info("logged %d %d", rank, step)

model = ol.Model(nn.Linear(4, 2))
model.prepare(ol.optimizer.SGD(0.1, parameters=model.parameters()), nn.MSELoss())
rows = 1001 * dist.get_world_size()
try:
    model.fit(ol.io.TensorDataset([ol.randn([rows, 4]), ol.randn([rows, 2])]), epochs=2, callbacks=Chatter())
except KeyboardInterrupt:
    print("interrupted")
"""


class Terminal:
    def __init__(self, columns):
        self._reader, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", 60, columns, 0, 0))
        self.screen = pyte.Screen(columns, 60)
        self._stream = pyte.ByteStream(self.screen)

    def lines(self):
        while select.select([self._reader], [], [], 0)[0]:
            self._stream.feed(os.read(self._reader, 1 << 16))
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def close(self):
        os.close(self._reader)
        os.close(self.device)


@pytest.mark.parametrize("ranks", [None, 2])
def test_one_live_bar_stays_below_what_is_printed(ranks, tmp_path):
    script = write_script(tmp_path, SCRIPT)
    program, *words = [LAUNCH, "--nproc", ranks, "--log-dir", "logs", script] if ranks else [sys.executable, script]
    bar = r"Epoch 2/2  step +(\d+)/1001  [━╸╺ ]{8,30}  loss \d\.\d{4}  [\d,.]+ samples/s  \d+:\d\d left"
    with contextlib.closing(Terminal(100)) as terminal:
        streams = {"stdout": terminal.device, "stderr": terminal.device}
        with Job(tmp_path, *words, program=program, env={"TERM": "xterm", "PYTHONUTF8": "1"}, **streams) as job:
            first = wait_until(lambda: re.fullmatch(bar, ["", *terminal.lines()][-1]))
            wait_until(lambda: (later := re.fullmatch(bar, terminal.lines()[-1])) and int(later[1]) > int(first[1]))
            job.launcher.send_signal(signal.SIGINT)
            job.finish()
        lines = [re.sub(r"^\[rank \d\] ", "", line) for line in terminal.lines()]

    expected = [
        f"{verb} {rank} {step}" for verb in ("logged", "said") for rank in range(ranks or 1) for step in (0, 500, 1000)
    ]
    assert sorted(line for line in lines if re.fullmatch(r"(said|logged) \d \d+", line)) == sorted(expected)
    (epoch,) = [line for line in lines if "samples/s" in line]
    assert re.fullmatch(rf"Epoch 1/2  loss \d\.\d+  {1001 * (ranks or 1):,} samples in .* s  [\d,.]+ samples/s", epoch)
    assert "interrupted" in lines and not terminal.screen.cursor.hidden and terminal.screen.cursor.x == 0
    if ranks:
        log = (tmp_path / "logs" / "rank-0.log").read_text()
        assert epoch in log and "\x1b" not in log


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_bar_fits_any_width(encoding):
    status = Status("Epoch 3/10  step 12/57", 0.25, ["loss 0.4312", "acc 0.8750"], "12,300 samples/s", "0:12 left")
    for columns in (5, 20, 40, 60, 80, 200):
        with contextlib.closing(Terminal(columns)) as terminal:
            os.write(terminal.device, render(status, terminal.device, encoding).encode(encoding))
            (line,) = wait_until(terminal.lines)
        assert terminal.screen.cursor.y == 0
        assert columns < 40 or all(fact in line for fact in ("loss 0.4312", "12,300", "0:12 left"))
        assert ("acc" in line) == (columns >= 80) and ("Epoch 3/10" in line) == (columns >= 60)


def test_a_file_gets_plain_lines(capsys):
    model = prepared()
    model.fit(samples(20), samples(4), 4, 2, log_freq=2)
    scores, speed = r"loss \d\.\d{4}  acc \d\.\d{4}", r"[\d,.]+ samples/s"
    epoch = (
        rf"(Epoch \d/2  step [24]/5  {scores}  {speed}  0:\d\d left\n){{2}}"
        rf"Epoch \d/2  {scores}  20 samples in [\d.]+ s  {speed}\n"
        rf"Eval  {scores}  4 samples in [\d.]+ s  {speed}\n"
    )
    assert re.fullmatch(epoch * 2, capsys.readouterr().out)
    for verbose, count in [(0, 0), (1, 1), (3, 5)]:
        model.fit(samples(20), batch_size=4, log_freq=1, verbose=verbose)
        output = capsys.readouterr().out
        assert output.count("\n") == count and ("% loading" in output) == (verbose == 3)
