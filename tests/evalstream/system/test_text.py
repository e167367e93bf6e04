import io
import subprocess
import sys
from pathlib import Path

import pytest

from evalstream import ConfigError
from evalstream.adapters.harbor.settings import read_settings
from evalstream.data import read_file
from evalstream.system.text import decode_text, stream_text
from launcher.sft.chats import read_chats

PATH = Path("a.txt")
FILLER = "What is 2 + 2?,4\n" * 20_000
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    ["", "q,a\n½ + ¼,¾\n", "q,a\n2×3÷4,±1\r\n", '{"q":"5 €","a":"“x” – y…"}', "a = 1 # café", FILLER + "é" + FILLER],
    ids=lambda text: ascii(text[:12]),
)
def test_text_reads_the_same_in_every_encoding(text, encoding):
    assert decode_text(text.encode(encoding), PATH) == text


@pytest.mark.parametrize("encoding", ENCODINGS[:-1])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_straddle_two_blocks(encoding, shift):
    text = "x" * shift + "😀 What is 2 + 2?,4\n" * 5000
    assert decode_text(text.encode(encoding), PATH) == text


@pytest.mark.parametrize("text", ["a\0d,1\n", "\x1b[31mred\x1b[0m", "Ã©Ã© ½¼¾\x1a", '<meta charset="cp1251"> é'])
def test_unusual_utf8_stays_as_it_is(text):
    assert decode_text(text.encode(), PATH) == text


@pytest.mark.parametrize("filler", ["", FILLER], ids=["small", "large"])
@pytest.mark.parametrize("first", ["utf-8", "utf-8-sig", "cp1252"])
def test_mixed_encodings_are_refused_with_the_file_and_the_line(first, filler):
    data = f"français\n{filler}".encode(first) + "café\n".encode("utf-8" if first == "cp1252" else "cp1252")
    line = 1 if first == "cp1252" and not filler else 2 + len(filler.splitlines())
    with pytest.raises(ConfigError, match=f"a.txt, line {line}: .* mixes encodings"):
        decode_text(data, PATH)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Столица?,Париж", "cp1251"), ("日本の首都は?,東京", "shift_jis"), ("中国的首都是?,北京", "gbk")],
)
def test_another_script_is_refused_unless_its_encoding_is_given(text, encoding):
    text = f"question,answer\n{text}\n"
    with pytest.raises(ConfigError, match=r"a\.txt, line 2"):
        decode_text(text.encode(encoding), PATH)
    for saved_as in (encoding, "utf-16"):
        assert "".join(stream_text(io.BytesIO(text.encode(saved_as)), PATH, encoding)) == text


@pytest.mark.parametrize("before", [FILLER[:340], FILLER, "a – b\n" + FILLER], ids=["short", "long", "after a dash"])
def test_one_word_of_windows_1251_among_english_is_refused(before):
    with pytest.raises(ConfigError, match=rf"a\.txt, line {len(before.splitlines()) + 1}:"):
        decode_text(f"{before}capital,Москва\n".encode("cp1251"), PATH)


@pytest.mark.parametrize("text", ["å ø æ", "é à é à è ù", "2×3 4×5 6÷2 8÷4\n" * 40, "20°C ± 3", "répété ———— ½¼¾"])
def test_windows_1252_with_few_english_words_is_not_taken_for_another_script(text):
    assert decode_text(text.encode("cp1252"), PATH) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_large_file_is_read_only_as_far_as_it_is_needed(encoding):
    file = io.BytesIO(f"café\n{FILLER}".encode(encoding))
    assert next(stream_text(file, PATH)).startswith("café\n")
    assert file.tell() < len(FILLER) / 4


@pytest.mark.parametrize(
    "read", [lambda path: list(read_file(path)), read_chats, lambda path: read_settings(path.parent)]
)
def test_every_reader_refuses_a_mixed_file(tmp_path, read):
    (tmp_path / "task.toml").write_bytes("# français\n".encode() + "# café\n".encode("cp1252"))
    with pytest.raises(ConfigError, match=r"task\.toml, line 2: .* mixes encodings"):
        read(tmp_path / "task.toml")


def test_ascii_does_not_import_the_detector():
    code = "import sys, evalstream.system.text as t; t.decode_text(b'a = 1', 'a'); sys.exit('chardet' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
