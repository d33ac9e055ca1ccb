"""A run that is ended from outside, or that loses its folder to another, leaves things in order."""

import os
import signal
import sys

import pytest

from eddyform.core.interrupt import Interrupt, ending_on_stop_signals
from eddyform.run.folder import RunFolder
from tests.support.lab import callbacks, cb, updates, wait_for

# Every frame goes to a file, as those of large data do.
WITHOUT_MEMORY = """
import fcntl, sys, termios, eddyform
from eddyform.cases import cache
fcntl.ioctl(0, termios.TIOCSCTTY)
cache.SpillCache.__init__.__defaults__, cache._SLOW_SECONDS = (0,), 0
sys.exit(eddyform.main())
"""


@pytest.fixture
def hangup():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield signal.SIGHUP
    signal.signal(signal.SIGHUP, before)


@pytest.mark.slow
def test_closing_the_terminal_saves_the_run_and_removes_its_kept_frames(lab, hangup):
    (temporary := lab.folder / "temporary").mkdir()
    window, terminal = os.openpty()
    arguments = lab.arguments("a", *updates(10_000), callbacks(cb("tests.support.kinds.Pause", seconds=0.05)))
    command = ["sh", "-c", 'exec "$@" >&0 2>&0', "sh", sys.executable, "-c", WITHOUT_MEMORY, "train", *arguments]
    child = lab.spawn(*command, stdin=terminal, env=lab.env | {"TMPDIR": str(temporary)})
    os.close(terminal)
    wait_for((lab.run("a").root / "marks/update1").exists)
    assert list(temporary.glob("eddyform-*/*"))
    os.close(window)
    child.wait(timeout=120)
    assert not list(temporary.glob("eddyform-*"))
    assert "latest" in lab.run("a").tags() and lab.run("a").yaml("status.yaml")["state"] == "interrupted"


def test_under_nohup_a_hangup_is_ignored(hangup):
    signal.signal(hangup, signal.SIG_IGN)
    with Interrupt().listening() as interrupt, ending_on_stop_signals():
        signal.raise_signal(hangup)
    assert not interrupt


def test_other_commands_end_by_an_exception_which_lets_them_clean_up(hangup):
    with pytest.raises(SystemExit, match="129"), ending_on_stop_signals():
        signal.raise_signal(hangup)


def test_the_loser_of_two_starts_is_told_of_the_other_job(lab, monkeypatch):
    open_folder = RunFolder.open

    def open_after_the_other_job(folder):
        lab.run("a").root.mkdir(parents=True)
        open_folder(folder)

    monkeypatch.setattr(RunFolder, "open", open_after_the_other_job)
    run = lab.train("--resume", "auto", id="a", status=1)
    assert "another job has started" in run.output and "--resume auto" not in run.output
    assert not list(run.root.iterdir())
