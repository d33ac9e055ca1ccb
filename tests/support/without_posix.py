"""Imported first, this takes from Python much of what it lacks on Windows. Processes then start by spawning."""

import contextlib
import mmap
import multiprocessing
import os
import signal
import subprocess  # noqa: F401 (it starts processes by POSIX means here, so it is imported while those exist)
import sys

import psutil  # noqa: F401 (likewise; on Windows it has other means)

# getuid, register_at_fork and SIGCHLD stay, since torch and pyvista ask the platform's name before they use those.
MODULES = ("fcntl", "grp", "pty", "pwd", "termios", "tty", "resource")
SIGNALS_THAT_STAY = ("SIGCHLD", "SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN")
OF_OS = (
    *("fork", "forkpty", "killpg", "setsid", "getsid", "setpgid", "getpgid", "getloadavg", "nice"),
    *("sched_getaffinity", "sched_setaffinity", "geteuid", "getgid", "chown", "fchmod", "mkfifo", "lockf"),
    *("pread", "preadv", "pwrite", "posix_fadvise", "O_DIRECTORY", "O_NOFOLLOW", "O_NONBLOCK"),
)

multiprocessing.set_start_method("spawn", force=True)
sys.modules |= dict.fromkeys(MODULES)
for module, names in (
    (signal, [name for name in dir(signal) if name.startswith("SIG") and name not in SIGNALS_THAT_STAY]),
    (signal, ["alarm", "pause", "pthread_kill", "pthread_sigmask", "setitimer", "sigwait"]),
    (mmap, [name for name in dir(mmap) if name.startswith("MADV_")]),
    (os, OF_OS),
):
    for name in names:
        with contextlib.suppress(AttributeError):
            delattr(module, name)
