"""Past each limit comes a refusal, under a cap on memory and on processor time."""

import resource

from harness import CommandTest


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def in_kernel(body, constants=""):
    return (
        f"kernel k<T = f32{constants}>(out y: f32[N]) {{ parallel i in 0..N {{ var v = f32(i)\n{body}\ny[i] = v }} }}"
    )


class Limits(CommandTest):
    def refused(self, line, text):
        self.assertIn(text, self.finish(self.start(line, capped), 1).stderr, line)

    def test_programs(self):
        doubling = "fn g0(x) = x + x\n" + "".join(f"fn g{i + 1}(x) = g{i}(g{i}(x))\n" for i in range(50))
        for program, text in (
            (in_kernel("v = " + "(" * 1_000_000), "128 deep"),
            (doubling + in_kernel("v = g50(v)"), "passes the limit"),
            (in_kernel("unroll for a in 0..60000 { unroll for b in 0..60000 { v = v * v + 1 } }"), "passes the limit"),
            (in_kernel("v = sum(zeros(f32, 1 << 20, 1 << 20))"), "4194304 elements"),
            (in_kernel("", "".join(f", C{i} = [1, 2, 3]" for i in range(50))), "4096 combinations"),
        ):
            self.write("k.kiln", program)
            self.refused("run k.kiln N=1 --interpret", text)

    def test_files(self):
        self.refused("check /dev/zero", "4 MiB")
        for i in range(40):
            self.write(f"{i}.kiln", f'import "{i + 1}.kiln"')
        self.refused("check 0.kiln", "32 deep")

    def test_a_tile_that_no_gpu_holds(self):
        self.write("k.kiln", in_kernel("let t = f32(iota(2048)[:, None] * iota(2048)) + v\nv = sum(dot(t, t))"))
        self.refused("compile k.kiln -arch sm_90a --emit source", "does not fit sm_90a")

    def test_variants(self):
        self.write("k.kiln", in_kernel("", "".join(f", C{i} = 0" for i in range(40))))
        self.refused("bundle k.kiln -arch sm_80 -o out" + "".join(f" -D C{i}=1,2,3" for i in range(40)), "4096")
