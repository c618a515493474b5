"""The shared cache, against servers that each test starts for itself on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

from harness import CommandTest

RUN = "run scale.kiln N=1000 --verify"
LOOPBACK = "127.0.0.1"


class SharedCache(CommandTest):
    def setUp(self):
        super().setUp()
        self.require_llvm()
        self.require(os.environ["KILN_HAS_REDIS"] == "1", "hiredis")
        self.password = secrets.token_hex(8)
        self.machines = 0
        # Holding the port keeps it from anything else, while a server that also reuses addresses may listen on it.
        self.socket = socket.socket()
        self.addCleanup(self.socket.close)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind((LOOPBACK, 0))
        self.port = self.socket.getsockname()[1]

    def start_redis(self):
        self.require(shutil.which("redis-server"), "redis-server")
        options = ["--bind", LOOPBACK, "--port", str(self.port), "--requirepass", self.password, "--save", ""]
        server = subprocess.Popen(["redis-server", *options], cwd=self.folder, stdout=subprocess.PIPE, text=True)
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        self.assertTrue(any("Ready to accept" in line for line in server.stdout))

    def redis(self, *words):
        command = ["redis-cli", "-h", LOOPBACK, "-p", str(self.port), *words]
        return subprocess.check_output(command, env={**self.env, "REDISCLI_AUTH": self.password}, text=True).split()

    def start_impostor(self, serve):
        def accept():
            with contextlib.suppress(OSError), self.socket.accept()[0] as connection:
                serve(connection)

        self.socket.listen()
        threading.Thread(target=accept, daemon=True).start()

    def machine(self, query="", password=None):
        """The variables of one more machine, with an empty disk."""
        self.machines += 1
        return {
            "KILN_CACHE_DIR": str(self.folder / f"disk{self.machines}"),
            "KILN_CACHE_URL": f"redis://:{password or self.password}@{LOOPBACK}:{self.port}{query}",
        }

    def assert_one_warning(self, cause, machine):
        log = self.kiln(RUN, KILN_LOG="debug", **machine).stderr
        self.assertEqual(log.count("warning"), 1, log)
        self.assertIn(cause, log)
        self.assertNotIn(self.password, log)

    def test_many_machines_compile_once(self):
        self.start_redis()
        ranks = [self.start(RUN, KILN_LOG="info", **self.machine("?timeout=20000")) for _ in range(12)]
        self.assertEqual(sum(self.finish(rank).stderr.count("kiln: compiled ") for rank in ranks), 1)
        self.assertEqual(self.compilations(RUN, KILN_CACHE_DIR=str(self.folder / "disk7")), 0)

    def test_read_only_takes_and_leaves_nothing(self):
        self.start_redis()
        self.assertEqual(self.compilations(RUN, **self.machine("?readonly&timeout=20000")), 1)
        self.assertEqual(self.redis("DBSIZE"), ["0"])
        self.kiln("cache warm scale.kiln -arch cpu -D bias=absent", **self.machine("?timeout=20000"))
        self.assertEqual(self.compilations(f"{RUN} --strict", **self.machine("?readonly&timeout=20000")), 0)

    def test_a_claim_that_is_never_released_costs_a_bounded_wait(self):
        self.start_redis()
        self.kiln(RUN)
        self.redis("SET", f"kiln:claim:{next(self.cache.glob('*/*.kchoice')).name}", "1")
        self.assertEqual(self.compilations(RUN, **self.machine("?wait=200&timeout=20000")), 1)

    def test_the_claim_of_a_killed_process_holds_nobody_up(self):
        self.start_redis()
        patient = "?wait=3600000&timeout=20000"
        # It claims, and then waits for ever to read its tuning record, which is a pipe.
        stuck = self.machine(patient)
        self.kiln("tune scale.kiln N=1000 --trials 1", KILN_CACHE_DIR=stuck["KILN_CACHE_DIR"])
        for entry in Path(stuck["KILN_CACHE_DIR"]).glob("*/*"):
            entry.unlink()
            if entry.suffix == ".ktuned":
                os.mkfifo(entry, 0o600)
        holder = self.start(RUN, **stuck)
        self.addCleanup(holder.communicate)
        self.addCleanup(holder.kill)
        while not self.redis("KEYS", "kiln:claim:*"):
            self.assertIsNone(holder.poll())
        holder.kill()
        self.assertEqual(self.compilations(RUN, **self.machine(patient)), 1)

    def test_a_damaged_entry_is_rebuilt(self):
        self.start_redis()
        self.kiln(RUN, **self.machine("/2?timeout=20000"))
        (family,) = self.redis("-n", "2", "KEYS", "*")
        for name in self.redis("-n", "2", "HKEYS", family):
            self.redis("-n", "2", "HSET", family, name, "rubbish")
        self.assertEqual(self.compilations(RUN, **self.machine("/2?timeout=20000")), 1)
        self.assertEqual(self.compilations(RUN, **self.machine("/2?timeout=20000")), 0)

    def test_a_wrong_password_costs_one_warning(self):
        self.start_redis()
        self.assert_one_warning("password", self.machine("?timeout=20000", password=self.password + "x"))

    def test_a_dead_server_costs_one_warning_but_fails_a_warming(self):
        self.assert_one_warning("refused", self.machine())
        self.fails("cache warm scale.kiln -arch cpu", "refused", **self.machine())

    def test_a_silent_server_costs_one_warning(self):
        self.socket.listen()
        self.assert_one_warning(str(self.port), self.machine("?timeout=100"))

    def test_a_server_that_never_finishes_its_answer_costs_one_warning(self):
        def drip(connection):
            connection.sendall(b"$100000000\r\n")
            while True:
                connection.sendall(b"x")
                time.sleep(0.01)

        self.start_impostor(drip)
        self.assert_one_warning(str(self.port), self.machine("?timeout=200"))

    def test_a_server_of_another_kind_costs_one_warning(self):
        self.start_impostor(lambda connection: connection.recv(999) and connection.sendall(b"HTTP/1.1 400 Bad\r\n"))
        self.assert_one_warning("Protocol", self.machine("?timeout=20000"))

    def test_a_server_that_quotes_the_password_does_not_get_it_printed(self):
        self.start_impostor(lambda connection: connection.sendall(b"-ERR " + connection.recv(999)[-18:]))
        self.assert_one_warning("password", self.machine("?timeout=20000"))

    def test_a_bad_url_costs_one_warning(self):
        self.assert_one_warning("option", self.machine("?colour=blue"))
