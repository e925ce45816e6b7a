"""A throwaway PostgreSQL server on loopback, for the tests and benchmarks of studies."""

import os
import shutil
import socket
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

PASSWORD = "s3cret-phrase"


def programs():
    """Return the folder of initdb and pg_ctl, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def lacking():
    """Say why no server can be started here, or return None."""
    if os.name != "posix":
        return "the test server needs a POSIX system"
    if find_spec("psycopg") is None:
        return "psycopg is not installed: install cpmkit's extra postgres"
    return None if programs() else "PostgreSQL is not installed: initdb was not found"


class Server:
    def __enter__(self):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="cpmkit-postgres-"))
        (secret := self._folder / "password").write_text(PASSWORD)
        for path in (self._folder, secret) if self._user else ():
            shutil.chown(path, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = self.url_at(self.port)
        self._run(
            "initdb", "--no-sync", "-U", "shop", "--pwfile", secret, "-A", "scram-sha-256", "-E", "UTF8", "--locale=C"
        )
        self.start()
        return self

    def __exit__(self, *error):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    @staticmethod
    def url_at(port):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable&gssencmode=disable"

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories='' -c shared_buffers=32MB"
        self._run("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", options)

    def stop(self):
        """End it as a crash would, without a checkpoint."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def execute(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def dump(self, schema):
        """Return a schema as plain statements, which `execute` takes."""
        command = [programs() / "pg_dump", "--no-owner", "--inserts", "--schema", schema, self.url]
        lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
        return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True, check=False)
        assert not done.returncode, done.stdout + done.stderr
