import zipfile
from xml.sax.saxutils import escape

import pytest

from evalstream import ConfigError
from evalstream.data import read_file

pytest.importorskip("python_calamine", reason="needs the `excel` extra")

SCHEMAS = "http://schemas.openxmlformats.org"
TABLE = [["question", "answer"], ["Zoë’s <café>\non two lines", "007"], ["Whole", 18], ["Sum of tenths", 0.1 + 0.2]]
ROWS = [("Zoë’s <café>\non two lines", "007"), ("Whole", "18"), ("Sum of tenths", "0.3")]


def cell(place, value):
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
    return f'<c r="{place}"><v>{value!r}</v></c>'


@pytest.fixture
def read(tmp_path):
    """The rows of an .xlsx file with these sheets, each a list of rows."""

    def read(sheets, **options):
        listed = related = ""
        with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as archive:
            for index, (name, rows) in enumerate(sheets.items(), 1):
                listed += f'<sheet name="{name}" sheetId="{index}" r:id="s{index}"/>'
                kind = f"{SCHEMAS}/officeDocument/2006/relationships/worksheet"
                related += f'<Relationship Id="s{index}" Type="{kind}" Target="worksheets/sheet{index}.xml"/>'
                data = "".join(
                    f'<row r="{n}">{"".join(cell(f"{c}{n}", v) for c, v in zip("ABCD", row, strict=False))}</row>'
                    for n, row in enumerate(rows, 1)
                )
                archive.writestr(
                    f"xl/worksheets/sheet{index}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>"
                )
            namespace = f'xmlns:r="{SCHEMAS}/officeDocument/2006/relationships"'
            archive.writestr("xl/workbook.xml", f"<workbook {namespace}><sheets>{listed}</sheets></workbook>")
            archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{related}</Relationships>")
            kind = f"{SCHEMAS}/officeDocument/2006/relationships/officeDocument"
            root = f'<Relationship Id="w" Type="{kind}" Target="xl/workbook.xml"/>'
            archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        return [
            (row.text("question"), row.text("answer")) for row in read_file(path, ["question", "answer"], **options)
        ]

    return read


def test_a_workbook_gives_the_rows_that_a_csv_file_would(read, caplog):
    assert read({"Quiz": TABLE}) == read({"Quiz": TABLE[1:]}, names=TABLE[0]) == ROWS
    untidy = [[], ["Week 1"], *TABLE[:2], [], [*TABLE[2], "", "a note"], TABLE[3]]
    assert read({"Notes": [["Read me"]], "Empty": [], "Quiz": untidy}) == ROWS
    assert len(caplog.messages) == 1 and "sheet 'Quiz', row 3: this is taken for the header" in caplog.messages[0]


def test_among_sheets_that_could_each_hold_the_rows_one_must_be_named(read):
    sheets = {"dev": TABLE[:2], "test": TABLE}
    assert read(sheets, sheet="test") == ROWS
    with pytest.raises(ConfigError, match="'dev', 'test' could each hold the rows; choose a `sheet`"):
        read(sheets)
    with pytest.raises(ConfigError, match="no sheet 'train', only 'dev', 'test'"):
        read(sheets, sheet="train")


def test_a_bad_workbook_is_refused_with_the_cause(read, tmp_path):
    with pytest.raises(ConfigError, match="sheet 'Quiz', row 5: the column 'answer' is empty"):
        read({"Quiz": [*TABLE, ["Open"]]})
    with pytest.raises(ConfigError, match="no header names the columns"):
        read({"Quiz": TABLE[1:]})
    with pytest.raises(ConfigError, match="has no rows"):
        read({"Quiz": []})
    (tmp_path / "cut.xlsx").write_bytes(b"PK\x03\x04...")
    with pytest.raises(ConfigError, match="not a spreadsheet"):
        list(read_file(tmp_path / "cut.xlsx"))
