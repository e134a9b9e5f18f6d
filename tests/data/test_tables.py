import csv
import json
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data import workbook
from bert_tf.data.output_tables import write_table
from bert_tf.data.records import read_records
from bert_tf.data.tables import open_table
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from tests.data.saving import as_csv, content, load, save
from tests.support import INPUTS

TEXTS = ["Café, très bon; oui", 'He said "no"', '"Quoted" start', "NA", "null", "007", "1e5", "NAT"]
ROWS = [["id", "text", "label"], *([i, text, "ab"[i % 2]] for i, text in enumerate(TEXTS))]
EXPECTED = [(text, None, label) for _, text, label in ROWS[1:]]
CSV = as_csv(ROWS)
OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]

FORMS = {
    "plain.csv": CSV,
    "CAPITALS.CSV": CSV,
    "semicolons.csv": as_csv(ROWS, delimiter=";"),
    "tabs.csv": as_csv(ROWS, delimiter="\t"),
    "pipes.csv": as_csv(ROWS, delimiter="|"),
    "all_quoted.tsv": as_csv(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "bare_quotes.tsv": "".join("\t".join(map(str, row)) + "\n" for row in ROWS),
    "excel_unicode.txt": as_csv(ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "blank_rows.csv": "\n" + CSV.replace("\n", "\n\n,,\n  \n"),
    "title.csv": "Review\n" + CSV,
    "export_details.csv": "Source,CRM\nExported,today\n\n" + CSV,
    "group_names.csv": ",Input,Target\n" + CSV,
    "sep_line.csv": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "header_spelling.csv": as_csv([[" ID", "Text ", "ＬＡＢＥＬ"], *ROWS[1:]]),
    "space_after_comma.csv": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "trailing_commas.csv": CSV.replace("\n", ",\n"),
    "trailing_commas_in_rows.csv": CSV.replace("\n", ",\n").replace("label,", "label"),
    "unnamed_last_column.csv": as_csv([["label", "text", ""], *(row[::-1] for row in ROWS[1:])]),
    "rows.jsonl": "\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=1),
    "apostrophes.csv": as_csv(ROWS, quotechar="'", quoting=csv.QUOTE_ALL),
    "book.xlsx": ROWS,
    "indented.xlsx": [[], *([None, *row] for row in ROWS)],
    "titled.xlsx": [["Survey"], [], ROWS[0], [*ROWS[1], None, "a note"], [], *ROWS[2:]],
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_like_the_clean_file(tmp_path, name):
    path = save(tmp_path / name, FORMS[name])
    splits = load(path, predict_file=path)
    assert content(splits.train) == EXPECTED
    assert [row.text for row in splits.test[""]] == TEXTS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", "", "is empty"),
        ("f.csv", "text,label\n", "no rows"),
        ("f.csv", "text,label\na,x\nb, c,y\n", "line 3 has 3 cell"),
        ("f.csv", "text,label,notes\na,x,\nb, c,y,\n", "line 3 has 4 cell"),
        ("f.csv", 'text,label\n"a\nb",x\nc\n', "line 4 has 1 cell"),
        ("f.csv", 'text,label\na,x\n"b,y\nc,x\n', "line 3: a cell opens with a quote.*--quoting=none"),
        ("f.tsv", 'text\tlabel\n"a" b\tx\nc "d"\n', "line 3 has 1 cell"),
        ("f.csv", "text,label\na,x\n\ufefftext,label\nb,y\n", "line 3 repeats the header"),
        ("f.csv", "text,Text,label\na,b,x\n", "two columns named 'text'"),
        ("f.csv", "It was good.,x\nIt was bad.,y\n", "line 1 has no column.*first row"),
        ("f.csv", "Where is it?,question\nGo home.,order\n", "--label_column.*--header=false"),
        ("f.csv", "text,score\na,1.5\nb,2\nTotal,3.5\n", "line 4 looks like a row of totals"),
        ("f.jsonl", '{"text": "a", "label": 1}\n[1]', "line 2 is not a JSON object"),
        ("f.jsonl", '{"text": "a", "label": 1}\n{"label": 0}', "line 2 has no 'text'"),
        ("f.jsonl", '{"text": ["a"], "label": 1}', "line 1: 'text' holds a JSON list"),
        ("f.xlsx", [["text", "label"], ["a", "#N/A"]], "row 2: 'label' shows the error #N/A"),
        ("f.xlsx", [["text", "label"], ["=A1", "x"]], "row 2: 'text' is a formula"),
        ("f.xlsx", [], "is empty"),
        ("f.xlsx", b"PK\x03\x04cut off", "no readable workbook"),
        ("f.xls", b"\xd0\xcf\x11\xe0", "no readable workbook"),
    ],
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load(save(tmp_path / name, text))


def test_bare_quotes_do_not_join_the_rows_of_a_tsv(tmp_path):
    path = save(tmp_path / "f.tsv", 'text\tlabel\n"opens\tx\ncloses"\ty\n"whole"\tx\n')
    with pytest.raises(UserError, match=r"line 2 opens a quote.*--quoting"):
        load(path)
    assert [row.text for row in load(path, quoting="none").train] == ['"opens', 'closes"', '"whole"']


def test_familiar_words_in_a_row_do_not_make_it_the_header(tmp_path):
    path = save(tmp_path / "f.csv", "n,text,via,kind\n1,a,fax,order\n2,b,sms,question\n")
    assert [record["text"] for record in read_records(path, TableOptions(), ["text"])] == ["a", "b"]


def test_one_column(tmp_path):
    def texts(name, text, **options):
        path = save(tmp_path / name, text)
        return [record["text"] for record in read_records(path, TableOptions(**options), ["text"])]

    assert texts("f.csv", '# Exported\ntext\na, b\n""\n\n"c, d"\ntext\n') == ["a, b", "", "c, d", "text"]
    with pytest.raises(UserError, match=r"line 2 opens a quote.*--quoting"):
        texts("f.tsv", 'text\n"a\nb"\n')
    assert texts("f.tsv", 'text\n"a\nb"\n', quoting="csv") == ["a\nb"]
    assert texts("f.tsv", 'text\n"a\nb"\n', quoting="none") == ['"a', 'b"']


def test_sheets(tmp_path):
    path = save(tmp_path / "f.xlsx", ROWS)
    book = openpyxl.load_workbook(path)
    book.create_sheet("Notes", 0).append(["Collected in May"])
    book.save(path)
    assert content(load(path).train) == EXPECTED
    book.copy_worksheet(book["Sheet"])["B2"] = "changed"
    book.save(path)
    with pytest.raises(UserError, match="Choose one with --sheet"):
        load(path)
    assert load(path, sheet="sheet copy").train[0].text == "changed"
    with pytest.raises(UserError, match="no sheet 'May'"):
        load(path, sheet="May")


def test_a_formula_gives_its_stored_result(tmp_path):
    source = save(tmp_path / "a.xlsx", [["text", "score"], ["a", 0.5], ["b", "=B2*3"]])
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f>(<v ?/>|<v></v>)", b"</f><v>1.5</v>", old.read(name)))
    assert [row.label for row in load(str(tmp_path / "b.xlsx")).train] == [0.5, 1.5]


def test_cells_in_single_quotes():
    rows = load(str(INPUTS / "single_quotes.csv")).train
    assert [row.label for row in rows] == ["Sport", "Wetter"] * 3
    assert rows[1].text == "Am Morgen Nebel; später scheint die Sonne."
    assert rows[3].text == "Morgen gibt's Regen im Westen."


def test_apostrophes_that_quote_nothing_stay(tmp_path):
    path = save(tmp_path / "f.csv", "text,label\n'Tis good,a\nthe dogs',b\n'so to say',a\n")
    assert [row.text for row in load(path).train] == ["'Tis good", "the dogs'", "'so to say'"]


def test_a_workbook_with_an_unusual_main_part(tmp_path):
    with (
        zipfile.ZipFile(save(tmp_path / "a.xlsx", ROWS)) as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            renamed = old.read(name).replace(b"workbook.xml", b"workbook2.xml")
            new.writestr(name.replace("workbook.xml", "workbook2.xml"), renamed)
    assert content(load(str(tmp_path / "b.xlsx")).train) == EXPECTED


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    rows = [["Survey"], ["text", "label"], ["a", "x"], ["b"], ["c", "y"], [], ["d", "y"]]
    book = openpyxl.load_workbook(save(tmp_path / "f.xlsx", rows))
    for cells in ("A1:B1", "B3:B4", "A5:A6", "B5:B6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "f.xlsx")
    assert [row.text + row.label for row in load(str(tmp_path / "f.xlsx")).train] == ["ax", "bx", "cy", "dy"]


@pytest.mark.parametrize("name", ["f.xlsx", "f.csv"])
def test_a_row_after_a_blank_one_is_no_header(tmp_path, name):
    rows = [["Go home", "order"], [], ["Where to", "question"], ["Why", "question"], ["Sit", "order"]]
    path = save(tmp_path / name, rows if name == "f.xlsx" else as_csv(rows))
    assert [[row.text, row.label] for row in load(path).train] == list(filter(None, rows))


def test_the_zip_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNZIPPED_BYTES", 1000)
    with pytest.raises(UserError, match=r"f\.xlsx unzips to over"):
        load(save(tmp_path / "f.xlsx", ROWS))


def test_written_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-1+1", "-1|2", "@a", " =1", "\t1", "-1\n=2"]
    harmless = ["-1", "+1", "-0.5", "-1e-3", "a;=1", "中文"]
    write_table(str(tmp_path / "f.csv"), ["=text", "number"], [[text, -0.5] for text in formulas + harmless])
    with open(tmp_path / "f.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    defused = [f"'{text}" for text in formulas] + harmless
    assert rows == [["'=text", "number"], *([text, -0.5] for text in defused)]


AWKWARD_TEXT = st.text("ab é中\"',;|\t\n#\\", min_size=1).map(str.strip).filter(bool)


@pytest.mark.slow
@given(st.lists(AWKWARD_TEXT, min_size=2, max_size=6), st.sampled_from(",;\t"), st.booleans())
def test_whatever_pandas_writes_comes_back(tmp_path_factory, texts, delimiter, text_first):
    path = tmp_path_factory.getbasetemp() / ("pandas.tsv" if delimiter == "\t" else "pandas.csv")
    frame = pd.DataFrame({"text": texts, "label": [i % 2 for i in range(len(texts))]})
    frame.iloc[:, :: 1 if text_first else -1].to_csv(path, sep=delimiter, index=text_first)
    assert content(load(str(path)).train) == [(text, None, str(i % 2)) for i, text in enumerate(texts)]


@pytest.mark.parametrize(("name", "mark"), [("texts.tsv", "\t"), ("texts.csv", ",")])
def test_one_column_beside_pandass_unnamed_index_is_read_without_it(tmp_path, name, mark):
    (tmp_path / name).write_text(f"{mark}text\n0{mark}A fine film\n1{mark}A bad one\n")
    table = open_table(str(tmp_path / name), TableOptions(), ["text"])
    assert [cells[table.find("text")] for _, cells in table.rows()] == ["A fine film", "A bad one"]
