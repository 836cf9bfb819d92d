"""A login node: runs trainrate, and knows every process and scratch folder that follows from it."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.servers import TRAINRATE
from tests.processes import TROUBLED, is_alive, wait_until
from tests.support import need, samples_root

MARK = "CLUSTER_TEST"
BRIEFLY = ("--device=cpu", "--duration=0.2")
ENDLESSLY = (TROUBLED, "--device=cpu", "--duration=1h", "--descendants")


def tool(name, *programs):
    path = samples_root() / "tools" / name
    need(path.is_file(), f"{path} is missing")
    need(os.getuid() == 0, "needs root")
    for program in programs:
        need(shutil.which(program), f"{program} is not installed")
    return path


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def failures(run):
    return {r["node"]: r["failure"] for r in run["results"] if "failure" in r}


def verdicts(run):
    return {each["node"]: each["verdict"] for each in run["verdicts"]}


def measured(run):
    return {(r["name"], r["node"]) for r in run["results"] if "rate" in r}


class Login:
    def __init__(self, folder, environment, prefix=()):
        self.folder, self.prefix, self.mark = folder, prefix, secrets.token_hex(4)
        self.temporary = Path(tempfile.mkdtemp(prefix="login-"))
        self.own = {MARK: self.mark, "TMPDIR": str(self.temporary)}
        self.environment = environment | self.own
        #: The command line and the environment of each process that was seen.
        self.seen = set()
        self._client = None
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def start(self, *arguments, prefix=()):
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            self._client = subprocess.Popen(
                [*map(str, (*self.prefix, *prefix, *TRAINRATE, *arguments))],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        return self._client

    def finish(self, client, *statuses):
        """Its JSON, if it printed that."""
        assert client.wait() in statuses, self.stderr + self.stdout[-3000:]
        assert "Traceback" not in self.stderr and "never retrieved" not in self.stderr, self.stderr
        return json.loads(self.stdout) if self.stdout.startswith("{") else None

    def run(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def hint(self):
        """The arguments of the command that it gave for resuming."""
        return shlex.split(self.stderr.rpartition("To run the rest: trainrate")[2])

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def saved(self):
        path = self.folder / "out/run.json"
        return json.loads(path.read_text()) if path.exists() else {"results": []}

    def await_training(self, client, count):
        def is_training():
            assert client.poll() is None, self.stderr + self.stdout
            return sum(bool(result["windows"]) for result in self.saved()["results"]) >= count

        wait_until(is_training)

    def processes(self, wanted=lambda process: True):
        """Any may end meanwhile, so `wanted` is asked here."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get(MARK) == self.mark and is_alive(process)
                if is_ours and wanted(process):
                    found.append(process)
        return found

    def leftovers(self):
        names = re.findall(r"/tmp/trainrate-[0-9a-f]{16}", " ".join(self.seen.copy()))
        folders = [*self.temporary.glob("trainrate-*"), *filter(Path.exists, map(Path, set(names)))]
        return [*self.processes(), *folders]

    def _watch(self):
        while not self._over.wait(0.5):
            for process in self.processes():
                with suppress(psutil.Error):
                    self.seen.add(" ".join([*process.cmdline(), *process.environ().values()]))

    @contextmanager
    def leaving_nothing(self):
        try:
            yield self
            if self._client:  # it still runs if the test has failed
                self._client.kill()
            with suppress(AssertionError):
                wait_until(lambda: not self.leftovers())
            assert not self.leftovers()
        finally:
            self._over.set()
            self._watcher.join()
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
            shutil.rmtree(self.temporary)

    def recording(self):
        """A --remote-command that keeps what the servers are sent, and so the token."""
        return f"tee -a {shlex.quote(str(self.folder / 'sent'))} | {shlex.join(TRAINRATE)}"

    def assert_token_is_secret(self, *texts):
        (token,) = set(re.findall(r'"token": "(\w{64})"', (self.folder / "sent").read_text()))
        files = (f for f in self.folder.rglob("*") if f.is_file() and f.name != "sent")
        assert any("serve node" in each for each in self.seen)
        for text in (*texts, *self.seen, *(file.read_text(errors="replace") for file in files)):
            assert token not in text
