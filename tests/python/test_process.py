"""Exit, fork and Ctrl-C. No test measures time: one that fails would hang, or end with another status."""

import os

import pytest

PRELUDE = '''
import faulthandler, itertools, os, signal, threading
import numpy as np
import kiln

faulthandler.dump_traceback_later(300, exit=True)
jit = kiln.Jit(no_cache=True)
scale = jit.compile("""
kernel scale<BY = 2, B = [16, 32, 64]>(x: f32[N], out y: f32[N]) {
  parallel i in tiles(N, B) { y[i] = x[i] * BY }
}""")
x, y = np.ones(1000, "f4"), np.zeros(1000, "f4")

def keep_doing(work):
    begun = threading.Event()
    def loop():
        for n in itertools.count():
            work(n)
            begun.set()
    threading.Thread(target=loop, daemon=True).start()
    begun.wait()
'''

posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no fork, and no signals to send")


def test_python_exits_while_daemon_threads_launch_compile_and_tune(python):
    script = """
keep_doing(lambda n: scale(x, y))
keep_doing(lambda n: scale(x, y, BY=n))
keep_doing(lambda n: jit.tune(scale, x, y, trials=1, progress=lambda done, total: sum(range(10000))))
"""
    python(PRELUDE + script)


def test_python_exits_while_a_daemon_thread_launches_on_pytorch_tensors(python):
    pytest.importorskip("torch")
    script = """
import torch
tensors, negated = (torch.ones(1000), torch.zeros(1000)), torch._neg_view(torch.ones(1000))
def launch(n):
    scale(*tensors)
    if n == 0:
        try:
            scale(negated, tensors[1])
        except kiln.Error as error:
            print(error)

keep_doing(launch)
"""
    assert "lazily negated" in python(PRELUDE + script)


@posix
def test_a_forked_child_runs_the_variant_that_another_thread_was_compiling(python):
    script = """
def compile_another(n):
    global latest
    latest = n
    scale(x, np.zeros_like(x), BY=n)

keep_doing(compile_another)
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(300)
        scale(x, y, BY=latest)
        os._exit(int(y[-1] != latest))
    assert os.wait()[1] == 0
"""
    python(PRELUDE + script)


@posix
def test_ctrl_c_stops_a_search_and_the_kernel_still_works(python):
    # Only Kiln can run the handler before the search is over, since a builtin as `progress` runs no Python code.
    script = """
timed = {}
def interrupt_once_under_way(*_):
    if timed:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt_once_under_way)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
a, b, c = (np.ones((64, 64), "f4") for _ in range(3))
gemm = jit.load("lib:gemm")
try:
    jit.tune(gemm, a, b, c, progress=timed.__setitem__)
except KeyboardInterrupt:
    print(max(timed) < timed[1])
gemm(a, b, c)
print(c[0, 0])
"""
    assert python(PRELUDE + script).split() == ["True", "64.0"]


@posix
@pytest.mark.parametrize("mode", ["interpret", "simulate"])
def test_ctrl_c_stops_a_launch_that_would_take_days(python, mode):
    script = f"""
endless = kiln.Jit("sm_80", mode="{mode}").compile('''
kernel endless(inout y: f32[N], trips: i32) {{
  parallel i in tiles(N, 32) {{ for a in 0..trips {{ for b in 0..trips {{ y[i] += 1 }} }} }}
}}''')

def interrupt_once_under_way(*_):
    if y[0] > 0:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt_once_under_way)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
try:
    endless(y[:32], 1000000)
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(PRELUDE + script) == "stopped\n"


@posix
def test_ctrl_c_ends_a_wait_for_another_machines_compile(python):
    # This server has no entries, and says that another machine holds every claim.
    script = """
import socketserver

class Server(socketserver.BaseRequestHandler):
    def handle(self):
        while request := self.request.recv(9999):
            if b"EXISTS" in request and not waiting.is_set():
                waiting.set()
                os.kill(os.getpid(), signal.SIGINT)
            self.request.sendall(b":1\\r\\n" if b"EXISTS" in request else b"$-1\\r\\n")

waiting = threading.Event()
signal.signal(signal.SIGINT, signal.default_int_handler)
server = socketserver.TCPServer(("127.0.0.1", 0), Server)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"redis://127.0.0.1:{server.server_address[1]}?wait=600000&timeout=600000"
try:
    kiln.Jit(cache_dir="cache", cache_url=url).load("lib:cumsum")(x[None], y[None])
except KeyboardInterrupt:
    print("stopped")
"""
    if not python(PRELUDE + script):
        pytest.skip("this build has no shared cache")
