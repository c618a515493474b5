"""The formats of `kiln run` other than a plain .npy file."""

import gzip
import io
import json
import pickle
import random
import zipfile
from unittest import mock

from harness import CommandTest, numpy

np = numpy()

COPY = "kernel copy<T>(x: T[N], out y: T[N]) { parallel i in tiles(N, 4096) { y[i] = x[i] } }"
ADD = "kernel add(inout s: f32[N]) { parallel i in 0..N { s[i] = s[i] + 1 } }"
BF16 = np.array([0x3F80, 0xC020, 0x7F80], "<u2")  # 1, -2.5 and infinity


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_STORED, level=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=level) as archive:
        archive.comment = b"a comment"
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def safetensors(**tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, array) in tensors.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


class Archives(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("copy.kiln", COPY)

    def copied(self, setting):
        self.kiln(f"run copy.kiln --interpret x={setting} y=y.npy")
        return np.load(self.folder / "y.npy").tolist()

    def test_a_member_is_the_named_one_or_the_only_one_or_the_parameters(self):
        one, two = np.ones(2, "f4"), np.arange(3, dtype="i2")
        np.savez(self.folder / "only.npz", two)
        np.savez_compressed(self.folder / "both.npz", w=two, x=one)
        self.write("only.safetensors", safetensors(w=("I16", two)))
        self.write("both.safetensors", safetensors(w=("I16", two), x=("F32", one)))
        for extension in ("npz", "safetensors"):
            with self.subTest(extension):
                self.assertEqual(self.copied(f"only.{extension}"), [0, 1, 2])
                self.assertEqual(self.copied(f"both.{extension}"), [1, 1])
                self.assertEqual(self.copied(f"both.{extension}:w"), [0, 1, 2])
                self.fails(f"run copy.kiln --interpret x=both.{extension}:v", "`v`", "w, x")

    def test_an_inout_takes_a_name_and_a_path(self):
        self.write("add.kiln", ADD)
        np.savez(self.folder / "in.npz", s=np.zeros(1, "f4"), t=np.ones(1, "f4"))
        self.kiln("run add.kiln --interpret s=in.npz:a.npy")
        self.kiln("run add.kiln --interpret s=in.npz:t:b.npy")
        self.assertEqual([np.load(self.folder / name)[0] for name in ("a.npy", "b.npy")], [1, 2])
        self.assertIn("= 2", self.kiln("run add.kiln --interpret s=in.npz:t").stdout)

    def test_an_output_does_not_replace_an_archive(self):
        np.savez(self.folder / "data.npz", x=np.ones(2, "f4"), w=np.ones(2))
        before = self.read("data.npz")
        self.fails("run copy.kiln --interpret x=data.npz y=data.npz", "y=data.npz", ".npy")
        self.assertEqual(self.read("data.npz"), before)

    def test_every_kind_of_deflate_block_is_read(self):
        generator = np.random.default_rng(0)
        noise = generator.integers(0, 256, 30_000, "u1")
        runs = np.repeat(generator.geometric(0.3, 300), generator.integers(1, 400, 300)).astype("u1")
        mixed = np.concatenate([noise, noise, runs, *(noise[:n] for n in range(300))])
        for array, level in ((mixed, 0), (mixed, 1), (mixed, 9), (noise[:3], 6)):
            self.write("x.npz", zipped({"x.npy": npy(array)}, zipfile.ZIP_DEFLATED, level))
            self.assertEqual(self.copied("x.npz"), array.tolist())

    def test_a_long_member_must_have_its_stated_sizes(self):
        array = np.arange(70_000, dtype="i8")
        good = zipped({"x.npy": npy(array)}, zipfile.ZIP_DEFLATED, 1)
        self.write("x.npz", good)
        self.assertEqual(self.copied("x.npz"), array.tolist())
        packed = good.rindex(b"PK\1\2") + 20
        for at, change in ((packed, -1), (packed + 4, -1), (packed + 4, 1)):
            size = int.from_bytes(good[at : at + 4], "little") + change
            self.write("x.npz", good[:at] + size.to_bytes(4, "little") + good[at + 4 :])
            self.fails("run copy.kiln --interpret x=x.npz", "x.npz", "compressed data are damaged")

    def test_zip64_is_read(self):
        with mock.patch("zipfile.ZIP64_LIMIT", 10):
            self.write("x.npz", zipped({"w.npy": npy(np.ones(9)), "x.npy": npy(np.arange(2))}))
        self.assertIn(b"PK\6\6", self.read("x.npz"))
        self.assertEqual(self.copied("x.npz"), [0, 1])

    def test_bf16_and_f8_are_read(self):
        self.write("x.npy", npy(BF16.view("V2")))
        self.write("x.safetensors", safetensors(x=("BF16", BF16), e=("F8_E5M2", np.array([0x3C, 0xC1], "u1"))))
        for name in ("x.npy", "x.safetensors"):
            self.assertEqual(self.copied(name), [1, -2.5, float("inf")])
        self.assertEqual(self.copied("x.safetensors:e"), [1, -2.5])

    def test_another_format_or_a_damaged_file_is_named(self):
        good = safetensors(x=("F32", np.ones(4, "f4")))
        for name, content, cause in (
            ("x.pt", zipped({"x/data.pkl": b""}), "PyTorch checkpoint"),
            ("x.npy", pickle.dumps([1.0]), "pickle"),
            ("x.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
            ("x.bin", b"GGUF\3\0\0\0", "GGUF"),
            ("x.npy.gz", gzip.compress(npy(np.ones(1))), "gzip"),
            ("x.onnx", b"\x08\x07", "ONNX"),
            ("x.csv", b"1,2\n", "CSV"),
            ("x.safetensors", b"version https://git-lfs", "Git LFS"),
            ("x.zip", zipped({"notes.txt": b""}), "ZIP archive"),
            ("x.npz", zipped({"x.npy": npy(np.ones(1))}, zipfile.ZIP_BZIP2), "method 12"),
            ("x.safetensors", good[:-1], "cut short"),
            ("x.safetensors", good.replace(b"F32", b"C64"), "C64"),
            ("x.safetensors", good.replace(b"[4]", b"[5]"), "malformed"),
            ("x.safetensors", good.replace(b"shape", b"sizes"), "malformed"),
        ):
            with self.subTest(cause):
                self.write(name, content)
                self.fails(f"run copy.kiln --interpret x={name}", name, cause)

    def test_damage_to_compressed_data_never_gives_other_values(self):
        array = np.arange(300, dtype="i4") % 7
        good = zipped({"x.npy": npy(array)}, zipfile.ZIP_DEFLATED)
        generator = random.Random(0)
        for _ in range(40):
            damaged = bytearray(good)
            damaged[generator.randrange(len(good))] ^= 1 << generator.randrange(8)
            self.write("x.npz", damaged)
            process = self.start("run copy.kiln --interpret x=x.npz y=y.npy")
            _, err = process.communicate()
            if process.returncode == 0:
                self.assertEqual(np.load(self.folder / "y.npy").tolist(), array.tolist())
            else:
                self.assertEqual((process.returncode, err[:20]), (1, "kiln: error: x=x.npz"), err)
