"""A real PostgreSQL server, Debian's or else conda-forge's, on loopback and on a Unix socket."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.support.brokers import Broker, free_ports, unique

PASSWORD = "hunter@2/secret"
DEBIAN = Path("/usr/lib/postgresql")


class Postgres(Broker):
    def __init__(self):
        # The server refuses to run as root, and no other user can enter pytest's folders or the cache.
        super().__init__(Path(tempfile.mkdtemp(prefix="pyshell-postgres-")))
        as_user = []
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.home, nobody.pw_uid, nobody.pw_gid)
            as_user = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        programs, data = self._programs(), self.home / "data"
        [self.port] = free_ports(1)
        (self.home / "password").write_text(PASSWORD)
        create = [programs / "initdb", "--no-sync", "--username=app", "--locale=C", "--encoding=UTF8"]
        subprocess.run(
            [*as_user, *create, "--auth=scram-sha-256", "--pwfile=password", data],
            cwd=self.home,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        where = ["-h", "127.0.0.1", "-p", str(self.port), "-k", self.home]
        self.commands = [[*as_user, programs / "postgres", "-D", data, *where]]

    def _programs(self):
        if found := sorted(DEBIAN.glob("*/bin/postgres")):
            return found[-1].parent
        install = ["micromamba", "create", "-yq", "-p", self.home / "server", "--override-channels"]
        subprocess.run([*install, "--channel", "conda-forge", "postgresql=17"], check=True)
        return self.home / "server/bin"

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.home)

    def url(self, database="postgres", password=quote(PASSWORD, safe=""), socket=False):  # noqa: B008
        """The socket reaches it from the test cluster's network namespace too."""
        host = quote(str(self.home), safe="") if socket else "127.0.0.1"
        return f"postgresql://app:{password}@{host}:{self.port}/{database}"

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def database(self):
        """The name of a new, empty one."""
        name = unique("test").replace("-", "_")
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name
