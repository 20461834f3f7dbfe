import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial

import pytest

from tests.support import write_slides
from wsidask.archive.building.indexing import Run
from wsidask.errors import SlideError
from wsidask.ingest.decoders import isolated
from wsidask.ingest.read import Reading
from wsidask.ingest.tasks import local_runner


@dataclass(frozen=True)
class Treacherous(Reading):
    """Stands in for a codec that some files crash or hang."""

    def tiles(self, *arguments):
        for step in super().tiles(*arguments):
            yield step
            if "001" in self.file.url:
                os.kill(os.getpid(), signal.SIGSEGV)
            if "002" in self.file.url:
                time.sleep(1000)


class TreacherousRun(Run):
    def reader(self, *_):
        return Treacherous


def chatter():
    print("a codec's warning", flush=True)
    yield 1
    raise KeyError("text from a header")


def test_a_slide_that_crashes_or_hangs_its_decoder_takes_no_other_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WSIDASK_HANG_SECONDS", "8")
    write_slides(tmp_path / "slides", range(5))
    archive = TreacherousRun(tmp_path / "store", {"workers": 1}).take_in([tmp_path / "slides"])
    assert archive.last_run.failed == {
        "slide-001.tiff": "its decoder crashed with status -11",
        "slide-002.tiff": "its decoder hung for 8 s",
    }
    assert [row.state for row in archive.slides()] == ["indexed", "failed", "failed", "indexed", "indexed"]


def test_neither_prints_nor_header_text_come_back_from_a_decoder():
    with isolated(chatter) as steps:
        assert next(steps) == 1
        with pytest.raises(SlideError, match=r"^its decoder failed with KeyError$"):
            next(steps)


MANY_DECODERS = """
import fcntl
import os
from contextlib import ExitStack, suppress
from functools import partial
from wsidask.ingest import decoders

with suppress(PermissionError):  # Use up the allowance for large pipes, however generous it is here.
    for _ in range(400):
        fcntl.fcntl(os.pipe()[0], fcntl.F_SETPIPE_SZ, 2**20)
with ExitStack() as stack:
    work = partial(iter, [bytes(2**20)])
    print(sum(len(next(stack.enter_context(decoders.isolated(work)))) == 2**20 for _ in range(64)))
decoders.close_idle()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_an_ordinary_user_can_have_a_decoder_for_each_of_64_cores():
    """Two capabilities exempt root from the limits on pipes, so it gives those up."""
    unprivileged = ["setpriv", "--bounding-set=-sys_resource,-sys_admin"] * (os.getuid() == 0)
    done = subprocess.run(
        [*unprivileged, sys.executable, "-c", MANY_DECODERS], capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("64\n", "")


def test_leaving_a_run_stops_a_decoder_that_is_busy():
    def read():
        with isolated(partial(map, time.sleep, [1000])) as steps:
            started.set()
            next(steps)

    started = threading.Event()
    with local_runner(1) as runner:
        future = runner.submit(read)
        started.wait()
    assert isinstance(future.exception(), CancelledError)
