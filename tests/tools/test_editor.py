"""`kiln format`, and `kiln lsp` as the client library pygls sees it."""

import asyncio
import subprocess
import unittest
from pathlib import Path

from harness import IN_CI, KILN, CommandTest

ROOT = Path(__file__).parents[2]

UNTIDY = """

// A comment   stays.\t
fn f( x,y=-1 )=x*-y +
x [ : , None ]
kernel k < T , fn act=fn(v)=(v>0) , B=[1,2] > (
x:T[N] ? ,out y : T[ N ]){


parallel i in tiles( N,B ){ // beside
        if(N>1){y[i]=act(x[i] else -1)}else{ }
while !( N<0 ){break}
   // before the end
 y[0 .. 2]+=max(1,
   2)

}
}"""

TIDY = """// A comment   stays.
fn f(x, y = -1) = x * -y +
    x[:, None]
kernel k<T, fn act = fn(v) = (v > 0), B = [1, 2]>(
    x: T[N]?, out y: T[N]) {
  parallel i in tiles(N, B) {  // beside
    if (N > 1) { y[i] = act(x[i] else -1) } else {}
    while !(N < 0) { break }
    // before the end
    y[0..2] += max(1,
                   2)
  }
}
"""

PROGRAM = """import "my parts.kiln"
kernel k<B = 32>(x: f16[M, 8], out y: f32[M]) {
  parallel m in tiles(M, B) {
    let rows = doubled(x[m, :])
    print("\U0001f525", rows)
    y[m] = sum(rows, axis = 1)
  }
}
"""


class Format(CommandTest):
    def test_lays_out_a_file_once_and_for_all(self):
        self.write("a.kiln", UNTIDY)
        self.assertEqual(self.start("format --check a.kiln").communicate()[0], "a.kiln\n")
        self.assertEqual(self.read("a.kiln").decode(), UNTIDY)
        self.kiln("format a.kiln")
        self.assertEqual(self.read("a.kiln").decode(), TIDY)
        self.kiln("format --check a.kiln")

    def test_keeps_the_bytes_of_comments_and_the_line_ends(self):
        for start in (b"\xef\xbb\xbf// caf\xc3\xa9", b"// caf\xe9"):
            given = start + b"\r\nconst A=1\r\n"
            done = subprocess.run([KILN, "format"], input=given, capture_output=True, check=True)
            self.assertEqual(done.stdout, start + b"\r\nconst A = 1\r\n")

    def test_a_mistake_leaves_every_file_as_it_was(self):
        self.write("a.kiln", "const A=1")
        self.write("b.kiln", "const B = (1")
        process = self.start("format a.kiln b.kiln")
        self.assertIn("b.kiln:1:", process.communicate()[1])
        self.assertEqual((process.returncode, self.read("a.kiln")), (1, b"const A=1"))

    def test_the_library_and_the_examples_are_formatted(self):
        files = [*ROOT.glob("kernels/*.kiln"), *ROOT.glob("examples/*.kiln"), ROOT / "frontend/prelude.kiln"]
        self.kiln(["format", "--check", *map(str, files)])


class LanguageServer(CommandTest):
    def converse(self, talk):
        try:
            from lsprotocol import types
            from pygls.lsp.client import LanguageClient
        except ImportError:
            if IN_CI:
                raise
            self.skipTest("this test needs pygls")
        self.write("my parts.kiln", "// Twice as much.\nfn doubled(v, by = 2) = v * by\n")
        document = types.TextDocumentIdentifier((self.folder / "main.kiln").as_uri())

        async def session():
            client, reports = LanguageClient("test", "1"), asyncio.Queue()
            client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
                lambda report: reports.put_nowait(report.diagnostics)
            )
            await client.start_io(KILN, "lsp", "--stdio")
            await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
            client.initialized(types.InitializedParams())
            item = types.TextDocumentItem(document.uri, "kiln", 1, PROGRAM)
            client.text_document_did_open(types.DidOpenTextDocumentParams(item))
            self.assertEqual(list(await reports.get()), [])

            async def retype(text):
                version = types.VersionedTextDocumentIdentifier(2, document.uri)
                change = types.TextDocumentContentChangeWholeDocument(text)
                client.text_document_did_change(types.DidChangeTextDocumentParams(version, [change]))
                return await reports.get()

            def at(parameters, line, column):
                return parameters(text_document=document, position=types.Position(line, column))

            await talk(client, types, document, at, retype)
            await client.shutdown_async(None)
            client.exit(None)
            await client.stop()

        asyncio.run(asyncio.wait_for(session(), 300))

    def test_reports_mistakes_as_they_are_typed(self):
        async def talk(client, types, document, at, retype):
            (found,) = await retype(PROGRAM.replace(", rows)", ", rowz)"))
            self.assertIn("did you mean `rows`", found.message)
            self.assertEqual(found.range, types.Range(types.Position(4, 16), types.Position(4, 20)))
            (found,) = await retype(PROGRAM.replace("x[m, :])", "x)"))
            self.assertIn("my parts.kiln:2", found.message)
            self.assertEqual(found.range.start.line, 3)
            for broken in ("", "kernel", PROGRAM[:90], "\0", '"'):
                await retype(broken)
                await client.text_document_completion_async(at(types.CompletionParams, 9, 9))
            self.assertEqual(list(await retype(PROGRAM)), [])

        self.converse(talk)

    def test_shows_types_and_finds_definitions(self):
        async def talk(client, types, document, at, retype):
            async def hover(line, column):
                return (await client.text_document_hover_async(at(types.HoverParams, line, column))).contents.value

            self.assertIn("rows: f32[32, 8]", await hover(3, 9))
            self.assertIn("rows: f32[32, 8]", await hover(4, 19))
            self.assertIn("x: tensor f16[_, 8]", await hover(3, 23))
            self.assertIn("fn doubled(v, by = 2)\n```\nTwice as much.", await hover(3, 16))
            self.assertIn("fn sum(x, axis", await hover(5, 12))
            local = await client.text_document_definition_async(at(types.DefinitionParams, 5, 16))
            self.assertEqual((local.uri, local.range.start), (document.uri, types.Position(3, 8)))
            imported = await client.text_document_definition_async(at(types.DefinitionParams, 3, 16))
            self.assertEqual(imported.uri, (self.folder / "my parts.kiln").as_uri())
            self.assertEqual(imported.range.start, types.Position(1, 3))

        self.converse(talk)

    def test_completes_and_formats(self):
        async def talk(client, types, document, at, retype):
            async def offers(line, column):
                items = await client.text_document_completion_async(at(types.CompletionParams, line, column))
                return {item.label for item in items}

            await retype(PROGRAM.replace("sum(rows, axis = 1)", "sum(ro"))
            self.assertLessEqual({"rows", "m", "M", "B", "doubled", "argmax", "f4e2m1", "while"}, await offers(5, 17))
            self.assertNotIn("rows", await offers(2, 22))
            await retype(PROGRAM.replace("sum(rows, axis = 1)", "rows."))
            self.assertIn("shape", await offers(5, 16))
            await retype(UNTIDY)
            request = types.DocumentFormattingParams(document, types.FormattingOptions(2, True))
            (edit,) = await client.text_document_formatting_async(request)
            self.assertEqual(edit.new_text, TIDY)

        self.converse(talk)


if __name__ == "__main__":
    unittest.main()
