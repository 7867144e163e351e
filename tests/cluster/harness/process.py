"""Running programs, and waiting for things to happen."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("ROWCALL_BIN", ROOT / "build" / "bin")).resolve()
LIB = BIN.parent / "lib"

# Only a test that is about to fail waits this long, so a busy machine may as well have time.
PATIENCE = 90

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")


def wait_for(condition, what="a condition", timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.03)
    return value


def _environment(extra):
    """This process's, without the variables that would act as a server's flags."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("ROWCALL_")}
    return {**kept, "ROWCALL_BIN": str(BIN), **(extra or {})}


def _words(argv):
    return [word if isinstance(word, bytes) else str(word) for word in argv]


def run(*argv, status=0, stdin="", env=None, timeout=PATIENCE):
    """Runs a program to its end, and checks its exit status unless `status` is None."""
    done = subprocess.run(
        _words(argv),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        env=_environment(env),
        timeout=timeout,
    )
    assert status in (None, done.returncode), (
        f"{done.args} exited with {done.returncode}:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    )
    assert not _SANITIZER_REPORT.search(done.stderr), done.stderr
    return done


def rowcall(*arguments, **options):
    return run(BIN / "rowcall", *arguments, **options)


def rowcall_json(*arguments, **options):
    return json.loads(rowcall(*arguments, "--json", **options).stdout)


class Process:
    """A program in the background, which can be stopped and started again. `argv` may be changed
    in between. Its output goes to files, and adds up over its runs."""

    def __init__(self, argv, stem, env=None):
        self.argv = _words(argv)
        self._env = env
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        self._out.touch()
        self._err.touch()
        self._child = None

    def __str__(self):
        return self._err.stem

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def start(self):
        assert not self.running, f"{self} is running already"
        # The signal comes when the starting thread ends, even if the test run is killed.
        tied = threading.current_thread() is threading.main_thread()
        with self._out.open("ab") as out, self._err.open("ab") as err:
            self._child = subprocess.Popen(
                (["setpriv", "--pdeathsig", "KILL"] if tied else []) + _words(self.argv),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=_environment(self._env),
            )
        return self

    def send(self, number):
        self._child.send_signal(number)

    def wait(self, timeout=PATIENCE):
        """Returns the exit status, or minus the signal that ended it."""
        return self._child.wait(timeout)

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.send(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self.running:
            self.send(signal.SIGKILL)
            self.wait()

    def pause(self):
        """Returns once every thread has stopped, which is later than the signal is sent."""
        self.send(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.send(signal.SIGCONT)

    def output(self):
        return self._out.read_text(errors="backslashreplace")

    def log(self):
        return self._err.read_text(errors="backslashreplace")

    def wait_for(self, condition, what, timeout=PATIENCE):
        """As wait_for(), but fails at once if the process ends."""

        def check():
            running = self.running
            value = condition()
            assert value or running, f"{self} ended before {what}:\n{self.log()[-4000:]}"
            return value

        return wait_for(check, f"{what} of {self}", timeout)

    def memory(self, field="VmRSS"):
        """In bytes. VmHWM is the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024

    def forget_peak(self):
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    @property
    def sanitized(self):
        """Whether a sanitizer's own memory makes memory() meaningless."""
        return "tcmalloc" not in Path(f"/proc/{self.pid}/maps").read_text()

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def check_log(self):
        assert not _SANITIZER_REPORT.search(self.log()), f"{self}:\n{self.log()[-20000:]}"
