"""No command loses or exposes a file."""

import os
import stat

from harness import CommandTest

TWO = "kernel k(inout s: f32[4], out z: f32[4]) { parallel i in 0..4 { s[i] += 1; z[i] = 2 } }"
EMIT = "compile scale.kiln --emit ir -o"


class Saving(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("two.kiln", TWO)
        self.env["KILN_NO_CACHE"] = "1"

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}

    def changes_nothing(self, line, *texts):
        before = self.contents()
        self.fails(line, *texts)
        self.assertEqual(self.contents(), before)

    def test_no_name_of_a_program_or_an_import_is_written(self):
        self.write("part.txt", "fn one() = 1")
        self.write("whole.txt", f'import "part.txt"\n{TWO}')
        os.symlink("part.txt", self.folder / "soft")
        os.link(self.folder / "part.txt", self.folder / "hard")
        for name in ("whole.txt", f"../{self.folder.name}/part.txt", "soft", "hard"):
            self.changes_nothing(f"compile whole.txt --emit ir -o {name}", "would be lost")
            self.changes_nothing(f"run whole.txt --interpret z={name}", "would be lost")
        self.changes_nothing("explain whole.txt -arch sm_80 --svg 2 -o soft")
        before = self.contents()
        self.assertIn("not being recorded", self.kiln("run whole.txt --interpret", KILN_RECORD="hard").stderr)
        self.assertEqual(self.contents(), before)

    def test_a_bundle_replaces_nothing_that_it_is_made_from_and_is_not_replaced(self):
        self.require_llvm()
        self.write("m.txt", "two.kiln s=strided z=strided")
        self.env["KILN_NO_CACHE"] = ""
        bundle = "bundle -arch cpu --manifest m.txt"
        self.changes_nothing(f"{bundle} -o m.txt", "would be lost")
        self.changes_nothing(f"{bundle} -o a.kbundle --depfile ./m.txt", "would be lost")
        self.changes_nothing(f"{bundle} -o a.kbundle --depfile ./a.kbundle", "both")
        self.changes_nothing(f"{bundle} -o a.kbundle --depfile missing/a.d", "missing/a.d")
        self.kiln(f"{bundle} -o a.kbundle")
        self.changes_nothing("run a.kbundle z=a.kbundle", "would be lost")
        self.changes_nothing("compile a.kbundle --emit ir -o a.kbundle", "would be lost")

    def test_one_output_that_cannot_be_written_leaves_the_others(self):
        self.kiln("run two.kiln --interpret s=:s.npy")
        self.write("empty.npy", "")
        (self.folder / "folder").mkdir()
        for first in ("s.npy", "empty.npy", "new.npy"):
            for second in ("missing/z.npy", "folder", "/dev/full"):
                self.changes_nothing(f"run two.kiln --interpret s=s.npy:{first} z={second}", second)

    def test_a_file_keeps_its_mode_and_its_owner(self):
        path = self.folder / "out"
        owner = (12345, 54321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
        for mode in (0o600, 0o664):
            self.write("out", "old")
            os.chown(path, *owner)
            path.chmod(mode)
            self.kiln(f"{EMIT} out")
            facts = path.stat()
            self.assertEqual((stat.S_IMODE(facts.st_mode), facts.st_uid, facts.st_gid), (mode, *owner))
            self.assertIn(b"scale", self.read("out"))

    def test_a_link_is_written_through(self):
        self.write("far/old", "old")
        for name in ("old", "new"):
            os.symlink(name, self.folder / f"far/to-{name}")
            self.kiln(f"{EMIT} far/to-{name}")
            self.assertTrue((self.folder / f"far/to-{name}").is_symlink())
            self.assertIn(b"scale", self.read(f"far/{name}"))
        self.assertIn("scale", self.kiln(f"{EMIT} /dev/stdout").stdout)
