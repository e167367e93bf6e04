import gzip
import json

import pytest

from evalstream import ConfigError
from evalstream.data import read_file
from evalstream.limits import ROW_BYTES

ROWS = [('Zoë’s "café", please', "007"), ("Two\nlines; one cell", "0")]
OBJECTS = [{"question": question, "answer": answer} for question, answer in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)
CSV = 'question,answer\n"Zoë’s ""café"", please",007\n"Two\nlines; one cell",0\n'


def with_delimiter(delimiter):
    return CSV.replace("n,a", f"n{delimiter}a").replace('",0', f'"{delimiter}0')


TEXTS = {
    "a.jsonl": JSONL,
    "blank-lines.jsonl": "\n" + JSONL.replace("\n", "\n \n").rstrip(),
    "joined.jsonl": JSONL.replace("\n", ",\n"),
    "really-lines.json": JSONL,
    "really-an-array.jsonl": json.dumps(OBJECTS),
    "a.json": json.dumps(OBJECTS, indent=2, ensure_ascii=False),
    "pretty-objects.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "by-id.json": json.dumps(dict(enumerate(OBJECTS))),
    "pandas.json": json.dumps({name: {n: row[name] for n, row in enumerate(OBJECTS)} for name in OBJECTS[0]}),
    "a.csv": CSV,
    "no-suffix": CSV,
    "semicolons.csv": with_delimiter(";"),
    "excel-hint.csv": "sep=;\n" + with_delimiter(";"),
    "a.tsv": with_delimiter("\t"),
    "tabs.csv": with_delimiter("\t"),
    "padded.csv": with_delimiter(", ").replace("007", "007  "),
    "title.csv": "Quiz; week 1, final\nQuestion\n,\n" + CSV,
    "blank-rows.csv": CSV.replace("007\n", "007,,\n\n,\n") + ",\n",
    "header-case.csv": CSV.replace("question,answer", " Question ,ANSWER"),
    "repeated-header.csv": CSV.replace("007\n", "007\nquestion,answer\n"),
    "total.csv": CSV + "Total,7\n",
}


def read(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    rows = read_file(tmp_path / name, ["question", "answer"], **options)
    return [(row.text("question"), row.text("answer")) for row in rows]


def test_a_row_called_total_is_kept_unless_it_is_last_and_adds_up(tmp_path):
    assert read(tmp_path, "a.csv", CSV + "Total,5\n") == [*ROWS, ("Total", "5")]
    assert read(tmp_path, "a.csv", CSV + "Total,7\nSum,whole\n") == [*ROWS, ("Total", "7"), ("Sum", "whole")]


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("total.csv", "line 5: the last row, 'Total', adds up"),
        ("repeated-header.csv", "line 3: this line repeats"),
        ("title.csv", "line 4: this is taken for the header"),
    ],
)
def test_a_line_that_is_left_out_is_announced(tmp_path, caplog, name, warning):
    for clean in ("a.csv", "blank-rows.csv", "excel-hint.csv"):
        read(tmp_path, clean, TEXTS[clean])
    assert read(tmp_path, name, TEXTS[name]) == ROWS
    assert len(caplog.messages) == 1 and warning in caplog.messages[0]


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("odd", ["a|b", "a;b", "a\tb"])
def test_a_delimiter_in_a_single_column_starts_no_table(tmp_path, place, odd):
    cells = ["one", "two", "three"]
    cells.insert(place, odd)
    (tmp_path / "a.csv").write_text("\n".join(["prompt", *cells]))
    assert [row["prompt"] for row in read_file(tmp_path / "a.csv")] == cells


def test_a_title_is_told_from_the_header_without_knowing_the_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Quiz\n" + CSV)
    assert [row.fields for row in read_file(tmp_path / "a.csv")] == OBJECTS


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_table_without_a_header_is_given_its_names(tmp_path, delimiter):
    data = with_delimiter(delimiter).partition("\n")[2]
    assert read(tmp_path, "a.csv", data, names=["question", "answer"]) == ROWS
    with pytest.raises(ConfigError, match="no header, give the names"):
        read(tmp_path, "a.csv", data)
    with pytest.raises(ConfigError, match="line 1: this row has 3 cells, and the list of columns has 2"):
        read(tmp_path, "a.csv", delimiter.join("abc"), names=["question", "answer"])
    with pytest.raises(ConfigError, match="names its own columns"):
        read(tmp_path, "a.jsonl", JSONL, names=["question", "answer"])


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_gives_the_same_rows_however_it_was_saved(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for end in ("\n", "\r\n", "\r"):
            assert read(tmp_path, name, TEXTS[name].replace("\n", end).encode(encoding)) == ROWS, (encoding, end)
    assert read(tmp_path, name + ".gz", gzip.compress(TEXTS[name].encode())) == ROWS


def test_only_line_ends_end_a_row(tmp_path):
    odd = "a\u2028b\x85c\0d\x0ce"
    assert read(tmp_path, "a.csv", f"question,answer\n{odd},1\n") == [(odd, "1")]
    assert read(tmp_path, "a.jsonl", f'{{"question": "{odd}", "answer": 1}}\n' * 2) == [(odd, "1")] * 2


def test_half_a_surrogate_pair_becomes_a_replacement_character(tmp_path):
    row = '{"question": "é \\ud83d", "answer": 1}'.encode()
    assert read(tmp_path, "a.jsonl", row) == read(tmp_path, "a.json", b"[%b]" % row) == [("é \ufffd", "1")]


def test_a_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    assert read(tmp_path, "a.tsv", 'question\tanswer\n"Hi" he said\t1\n"Open\t2\n') == [
        ('"Hi" he said', "1"),
        ('"Open', "2"),
    ]


def test_numbers_read_as_a_cell_would_hold_them(tmp_path):
    data = json.dumps([{"question": "q", "answer": answer} for answer in (0, 18.0, 1e-7, 10**30, False)])
    assert [answer for _, answer in read(tmp_path, "a.json", data)] == ["0", "18", "0.0000001", str(10**30), "false"]


def test_another_legacy_encoding_must_be_named(tmp_path):
    data = "question,answer\nСтолица?,Париж\n".encode("cp1251")
    with pytest.raises(ConfigError, match=r"line 2: .*`encoding`"):
        read(tmp_path, "a.csv", data)
    assert read(tmp_path, "a.csv", data, encoding="cp1251") == [("Столица?", "Париж")]
    with pytest.raises(ConfigError, match="no text encoding called 'klingon'"):
        read(tmp_path, "a.csv", data, encoding="klingon")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", JSONL + '\n{"question": "cut', "line 4: this is not valid JSON: Unterminated string"),
        ("a.jsonl", JSONL + "[1]", "line 3: a row must be an object"),
        ("a.jsonl", JSONL + '{"question": "q"}', "line 3: there is no column 'answer', only 'question'"),
        ("a.jsonl", JSONL + '{"question": "q", "answer": null}', "line 3: the column 'answer' is empty"),
        ("a.jsonl", '{"Question": "q", "QUESTION": "r", "answer": 1}', "could be any of the columns"),
        ("a.jsonl", JSONL + '{"a":' + "[" * 100_000, "line 3: this is not valid JSON"),
        ("a.json", '[\n{"question": "q", "answer": 1},\n{"question": "q", "answer": 007}]', "line 3: this is not"),
        ("a.json", '[\n{"question": "q", "answer": 1}\n', "closing ] is missing"),
        ("a.json", '[\n{"question": "q", "answer": 1},\n', "not valid JSON"),
        ("a.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "'train', 'test' could each hold the rows"),
        ("a.csv", CSV + "One, two,3\n", "line 5: this row has 3 cells, and the header on line 1 has 2"),
        ("a.csv", CSV + '"open,3\nnext,4\n', "line 5: a quoted cell is not closed"),
        ("a.csv", CSV + "Total\n", "line 5: the column 'answer' is empty"),
        ("a.csv", "question,answer,answer\nq,1,2", "line 1: 2 columns are called 'answer'"),
        ("a.csv", "problem,solution\nq,1", "no header names the columns .* line 1 has 'problem', 'solution'"),
        ("a.csv", "question,answer\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.csv", "question,answer\né,1\n".encode() + b"\xc3\xa9\xff,2", "line 3: this is not UTF-8"),
        ("a.jsonl", b'{"question": "\xed\xa0\xbd", "answer": 1}', "line 1: this is not UTF-8"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "cannot read"),
    ],
    ids=lambda value: ascii(value)[-30:] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_line_and_the_cause(tmp_path, name, data, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, name, data)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    (tmp_path / "rows.csv").touch()
    with pytest.raises(ConfigError, match=r"there is no file .*did you mean 'rows.csv'"):
        list(read_file(tmp_path / "row.csv"))
    with pytest.raises(ConfigError, match="is a folder"):
        list(read_file(tmp_path))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("a.csv", "question,answer\n%s,1\n"),
        ("a.jsonl", '\n{"question": "%s", "answer": 1}\n'),
        ("a.json", '[\n{"question": "%s", "answer": 1}]'),
    ],
)
def test_a_long_row_is_read_and_one_past_the_limit_is_refused_by_line(tmp_path, name, shape):
    assert read(tmp_path, name, shape % ("x" * 500_000)) == [("x" * 500_000, "1")]
    with pytest.raises(ConfigError, match="line 2: this row is over the limit of 32 MiB"):
        read(tmp_path, name, shape % ("x" * (ROW_BYTES + 1)))
    (tmp_path / name).unlink()


def test_parquet_gives_the_same_rows(tmp_path):
    arrow = pytest.importorskip("pyarrow", reason="needs the `parquet` extra")
    pytest.importorskip("pyarrow.parquet").write_table(arrow.Table.from_pylist(OBJECTS), tmp_path / "a.parquet")
    data = (tmp_path / "a.parquet").read_bytes()
    assert read(tmp_path, "a.parquet", data) == ROWS
    with pytest.raises(ConfigError, match="not a whole Parquet file"):
        read(tmp_path, "a.parquet", data[:-20])
