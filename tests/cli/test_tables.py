"""Tables as people save them. In each, y = 1 + 2a − 3b."""

import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from jaxreg.cli import main, plain
from jaxreg.cli.tables import rows, source

A = [0.5, 1.25, -2.0, 1234.5, 4.75, 6.0]
B = [3, 1, 4, 1, 5, 9]
LINES = ["a,b,y", *(f"{a},{b},{1 + 2 * a - 3 * b}" for a, b in zip(A, B, strict=True))]
CLEAN = "\n".join(LINES) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ROW_NAMES = "\n".join([LINES[0], *(f'"{i}",{line}' for i, line in enumerate(LINES[1:]))])


def quoted(text, separator=","):
    return re.sub(f"[^{separator}\n]+", r'"\g<0>"', text)


def with_row(line, at=3):
    return "\n".join([*LINES[:at], line, *LINES[at:]]) + "\n"


def parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def long_table(last_line, n_rows=3000):
    """Its last line lies far beyond the rows that the layout is taken from."""
    lines = (f"{i},{i % 7},{1 + 2 * i - 3 * (i % 7)}" for i in range(n_rows))
    return "\n".join(["a,b,y", *lines, last_line]) + "\n"


def assert_clean(result, names=("a", "b")):
    assert result["coef"] == pytest.approx(dict(zip(names, [2, -3], strict=True)), abs=1e-9)
    assert result["intercept"] == pytest.approx(1, abs=1e-9)


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": quoted(EUROPEAN, ";").replace(";", ","),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands spaces": EUROPEAN.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "−"),
    "full-width digits": CLEAN.translate({ord(c): 0xFEE0 + ord(c) for c in "0123456789.-"}),
    "byte-order mark": "\ufeff" + quoted(CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "quoted numbers": quoted(CLEAN),
    "spaces": CLEAN.replace(",", ", "),
    "title": "Sales, by region\n\n" + CLEAN,
    "title with no gap": "Sales, by region\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# Exported 2024-01-01\n# By the shop\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + with_row("\n,,\n  ") + ",,\n\n",
    "margins": re.sub("(?m)^(.+)$", r",\1,", CLEAN),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "row names": ROW_NAMES,
    "row names below a title": "Sales\n" + ROW_NAMES,
    "unnamed index": "," + ROW_NAMES,
    "all at once": "\ufeffSales, 2024\r\n\r\n" + EUROPEAN.replace("\n", "\r\n\r\n") + ";;\r\n",
    "gzip": gzip.compress(EUROPEAN.encode()),
    "parquet": parquet(pd.read_csv(io.StringIO(CLEAN)).set_axis(list("uvwxyz"))),
}


@pytest.mark.parametrize("way", SAME)
def test_a_resaved_table_gives_the_same_fit(fit, way):
    result = fit(SAME[way])
    assert_clean(result)
    assert (result["scores"]["train"]["rows"], result["dropped_rows"]) == (6, 0)


@pytest.mark.parametrize("way", ["all at once", "title", "row names"])
def test_a_large_file_is_read_in_place_the_same(fit, monkeypatch, way):
    monkeypatch.setattr(source, "READ_IN_PLACE", 0)
    assert_clean(fit(SAME[way]))


@pytest.mark.parametrize("way", ["decimal commas", "gzip", "parquet"])
def test_standard_input(jaxreg_, way):
    output = jaxreg_("fit", "-", "--target", "y", stdin=SAME[way]).stdout
    assert re.search(r"\(intercept\) +1\na +2\nb +-3\n", output)


@pytest.mark.parametrize("text", [CLEAN, EUROPEAN])
@pytest.mark.parametrize("title", ["", "Sales\n\n"])
def test_without_a_header_the_columns_are_numbered(fit, text, title):
    result = fit(title + text.split("\n", 1)[1], target="column3")
    assert_clean(result, ["column1", "column2"])
    assert result["scores"]["train"]["rows"] == 6


@pytest.mark.parametrize(
    ("table", "cause", "options", "names"),
    [
        (CLEAN.replace("a,", "é,").encode("cp1252"), "--encoding", ["--encoding", "cp1252"], "éb"),
        (CLEAN.encode("utf-16"), "--encoding", ["--encoding", "utf-16"], "ab"),
        ("Name,Date,By\n" + CLEAN, "--skip", ["--skip", 1], "ab"),
        (CLEAN.replace(",", " "), "--separator", ["--separator", "space"], "ab"),
    ],
)
def test_the_option_that_a_message_names_settles_it(fit, table, cause, options, names):
    assert cause in fit(table, code=1)
    assert_clean(fit(table, *options), names)


@pytest.mark.parametrize("options", [[], ["--no-header"]])
def test_a_first_row_with_many_holes_is_no_title(fit, options):
    table = "1,,,a\n2,1,5,b\n3,7,1,a\n4,2,2,b\n"
    result = fit(table, "--features", "column4", *options, target="column1")
    assert result["scores"]["train"]["rows"] == 4


def test_a_row_of_totals_is_found_by_a_label_that_the_fit_would_not_read(fit):
    assert "'Total', which may mark" in fit(f",{ROW_NAMES}\nTotal,1,2,3", code=1)
    assert "'Mean', which may mark" in fit(f",{ROW_NAMES}\nMean,1,2,3", code=1)


def test_average_is_a_category_unless_it_labels_a_single_row(fit):
    table = "grade,y\n" + "Good,3\nPoor,1\n" * 4 + "Average,2\n"
    assert "'Average', which may mark" in fit(table, code=1)
    assert fit(table + "Average,2\n")["coef"]["grade=Average"] == pytest.approx(0, abs=1e-12)


def test_stray_quotes_do_not_swallow_rows(fit):
    table = 'kind,y\nA,1\nB,2\n",3\nA,4\n",5\nB,6\n'
    assert "stray quotes" in fit(table, code=1)


def with_notes(notes, position, separator=",", n_rows=400):
    """The notes, by row, go into a column at this position."""
    table = [["a", "b", "y"], *([i, i % 7, 1 + 2 * i - 3 * (i % 7)] for i in range(n_rows))]
    for number, row in enumerate(table):
        row.insert(position, notes.get(number, "ok" if number else "note"))
    return "".join(separator.join(map(str, row)) + "\n" for row in table)


@pytest.mark.parametrize("position", [0, 2, 3])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "notes",
    [
        {3: '"', 4: '"'},
        {2: '"big', 390: '12"'},
        {250: '"a', 251: '""', 253: 'b"'},
        {5: '"a, b; c\td', 6: 'e, f; g\th"'},
        {5: '"a\f\fb\fc\fd', 6: 'e"'},
    ],
)
def test_stray_quotes_in_an_unused_column_are_found(fit, notes, separator, position):
    error = fit(with_notes(notes, position, separator), "--exclude", "note", code=1)
    assert re.search(f"column 'note', row {min(notes)}: .* stray quotes", error)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("options", [["--features", "a,b"], ["--categories", "note"]])
def test_stray_quotes_in_a_large_file_are_found(fit, monkeypatch, line_end, options):
    monkeypatch.setattr(source, "READ_IN_PLACE", 0)
    monkeypatch.setattr(source, "BLOCK_CELLS", 900)
    monkeypatch.setattr(plain, "LEAST_BYTES", 0)
    table = with_notes({350: '"', 360: '"'}, 1).replace("\n", line_end)
    assert "'note', row 350" in fit(table, *options, code=1)


def test_stray_quotes_are_found_where_the_threads_share_out_a_file(fit):
    table = with_notes({340_000: '"', 400_000: '"'}, 3, n_rows=420_000)
    assert "stray quotes" in fit(table, "--exclude", "note", code=1)
    result = fit(table, "--exclude", "note", "--trust-quotes")
    assert result["scores"]["train"]["rows"] == 360_000


def test_a_stray_quote_in_the_header_is_found(fit):
    table = with_notes({0: '"note', 5: '12"'}, 3)
    assert "stray quotes" in fit(table, "--features", "a,b", code=1)


def test_stray_quotes_cost_no_predictions(fit, jaxreg_):
    fit("kind,y\nA,1\nB,2\n", "--save", "model")
    table = 'kind,note\nA,x\nB,"\nA,x\nB,"\n'
    assert "stray quotes" in jaxreg_("predict", "model", "-", stdin=table, code=1).stderr


def test_stray_quotes_are_found_among_thousands_of_columns(fit):
    lines = [f"{i},{2 * i},{quote}" + ",0" * 1200 for i, quote in enumerate(' " "  ')]
    table = "\n".join(lines).replace(" ", "")
    assert "stray quotes" in fit(table, "--features", "column1", target="column2", code=1)


@pytest.mark.parametrize("position", [0, 2, 3])
@pytest.mark.parametrize(
    "note",
    [
        "Dear Sir,\n\nthanks, and again, thanks,\nAnn",
        "Flat 2, 12 Main St,\nSpringfield, IL, 62701",
        "red, green, blue, grey\nred, green, blue, pink\nred, green, blue, teal",
        "Sizes:\n1,2,3,4\nin stock, mostly\nask first\nby phone",
    ],
)
def test_a_cell_of_several_lines_is_one_cell(fit, note, position):
    result = fit(with_notes({2: f'"{note}"', 300: f'"{note}"'}, position), "--exclude", "note")
    assert_clean(result)
    assert result["scores"]["train"]["rows"] == 400


def test_a_cell_that_looks_like_rows_needs_saying(fit):
    table = with_notes({2: '"Sizes:\n1,2,3,4\n5,6,7,8"'}, 3)
    assert "--trust-quotes" in fit(table, "--exclude", "note", code=1)
    assert fit(table, "--exclude", "note", "--trust-quotes")["scores"]["train"]["rows"] == 400


@pytest.mark.parametrize("in_place_from", [0, source.READ_IN_PLACE])
@pytest.mark.parametrize("text", [CLEAN, quoted(CLEAN), EUROPEAN])
@pytest.mark.parametrize("title", ['"Sales\n', 'Sales,"2024\n\n', '"A\ntitle"\n', "\nA,B,C\n\n"])
def test_skip_passes_over_any_lines(fit, monkeypatch, title, text, in_place_from):
    monkeypatch.setattr(source, "READ_IN_PLACE", in_place_from)
    result = fit(title + text, "--skip", title.count("\n"))
    assert_clean(result)
    assert result["scores"]["train"]["rows"] == 6


def test_an_unclosed_quote_in_a_title_is_pointed_to_skip(fit):
    assert "--skip" in fit('"Sales\n' + CLEAN, code=1)
    assert "Line: 5" in fit('"Sales\n' + with_row("1,2"), "--skip", 1, code=1)


@pytest.mark.parametrize("cell", ["1_2", "+-1"])
@pytest.mark.parametrize("size", range(2, 8))
def test_an_odd_number_is_found_across_the_pieces_of_a_survey(fit, monkeypatch, cell, size):
    monkeypatch.setattr("jaxreg.cli.tables.delimited.SURVEYED_BYTES", size)
    assert "is not a number" in fit(long_table("").rstrip() + f"\n{cell},1,2\n", code=1)


@pytest.mark.parametrize("cell", ["1_2", "1_000.5", "1e1_0", "+-1"])
@pytest.mark.parametrize("row", [1, 3001])
@pytest.mark.parametrize("form", ["points", "commas", "large", "parquet"])
def test_what_only_duckdb_takes_for_a_number_is_none(fit, monkeypatch, cell, row, form):
    lines = long_table("").splitlines()
    table = "\n".join([*lines[:row], f"{cell},1,2", *lines[row:]])
    if form == "commas":
        table = table.replace(",", ";").replace(".", ",").replace("\n5;5;-4\n", "\n5;4,5;-2,5\n")
    elif form == "parquet":
        table = parquet(pd.read_csv(io.StringIO(table), dtype={"a": str}))
    elif form == "large":
        monkeypatch.setattr(plain, "LEAST_BYTES", 0)
    assert re.search(f"column 'a', row {row}: '.*' is not a number", fit(table, code=1))


@pytest.mark.parametrize("cell", ["-nan", "+NaN", "-nan(ind)"])
def test_nan_as_c_prints_it_is_missing_in_any_row(fit, cell):
    for table in with_row(f"{cell},1,2"), long_table(f"{cell},1,2"):
        assert "values are missing: 1 in 'a'" in fit(table, code=1)


def test_a_late_1_comma_234_is_as_ambiguous_as_an_early_one(fit):
    table = long_table("").replace(",", ";").replace("\n5;5;-4\n", "\n5;4,5;-2,5\n")
    assert "'a' is ambiguous" in fit(table + "1,250;1;0,5\n", code=1)
    assert_clean(fit(table + "1,250;1;0,5\n", "--decimal", ","))
    assert_clean(fit(table + "1,250;1;0,5\n1,5;1;1\n"))


def test_late_decimal_commas_make_a_late_point_ambiguous(fit):
    assert "'a' is ambiguous" in fit(long_table("").replace(",", ";") + "1.200;3,5;1\n", code=1)


def test_a_header_of_numbers_needs_saying(fit):
    table = CLEAN.replace("a,b,y", "0,1,2")
    assert "--header" in fit(table, target="2", code=1)
    assert_clean(fit(table, "--header", target="2"), "01")


def test_a_column_of_1_comma_234_is_ambiguous(fit):
    table = "x;y\n1,000;1\n2,000;2\n3,000;3\n"
    assert re.search(r"'x' is ambiguous: '1,000' in row 1.*--decimal", fit(table, code=1))
    assert fit(table, "--decimal", ",")["coef"]["x"] == pytest.approx(1)
    assert fit(table, "--decimal", ".")["coef"]["x"] == pytest.approx(0.001)


def test_1_point_234_is_ambiguous_only_beside_decimal_commas(fit):
    assert "'x' is ambiguous" in fit("x;y\n1.000;1,5\n2.000;2,5\n", code=1)
    assert fit("x;y\n1.000;1.5\n2.000;2.5\n")["coef"]["x"] == pytest.approx(1)


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "inf", "1e999", "about 3", "5%", "-"])
@pytest.mark.parametrize("options", [[], ["--drop-missing"]])
def test_a_stray_cell_is_named(fit, cell, options):
    assert f"column 'a', row 3: {cell!r} is not" in fit(with_row(f"{cell},1,2"), *options, code=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("#DIV/0!,1,2", "column 'a', row 3001: '#DIV/0!'"),
        ("1,inf,2", "column 'b', row 3001: 'inf'"),
        ("1,,2", "1 in 'b'"),
        ("1,NaN,2", "1 in 'b'"),
        ("1,2", "Line: 3002"),
        ("1,2,3,4", "Line: 3002"),
        ('"1,2,3\n4,5,6', "unterminated quote"),
    ],
)
@pytest.mark.parametrize("large_from", [0, plain.LEAST_BYTES])
def test_a_late_fault_is_found(fit, monkeypatch, line, message, large_from):
    monkeypatch.setattr(plain, "LEAST_BYTES", large_from)
    monkeypatch.setattr(source, "BLOCK_CELLS", 3000)
    error = fit(long_table(line), code=1)
    assert message in error
    assert "strict_mode" not in error


def test_a_large_file_in_another_encoding_gets_a_message(fit, monkeypatch):
    monkeypatch.setattr(source, "READ_IN_PLACE", 0)
    assert "--encoding" in fit(long_table("é,1,1").encode("cp1252"), code=1)


def test_late_decimal_commas_and_empty_rows_are_read(fit, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CELLS", 3000)
    monkeypatch.setattr(rows, "BLOCK_CELLS", 900)
    monkeypatch.setattr(plain, "LEAST_BYTES", 0)
    result = fit(long_table(',,\n"1,5",1,1'))
    assert_clean(result)
    assert result["scores"]["train"]["rows"] == 3001


def test_missing_values_are_counted_and_dropped_only_on_request(fit):
    table = with_row(",1,2\nNA,1,\n,,")
    assert re.search("2 in 'a', 1 in 'y'.*--drop-missing", fit(table, code=1))
    result = fit(table, "--drop-missing")
    assert_clean(result)
    assert result["dropped_rows"] == 2


def with_kinds(kinds):
    return "kind,y\n" + "".join(f'"{kind}",{i}\n' for i, kind in enumerate(kinds))


def test_text_is_one_hot_encoded(fit):
    result = fit(with_kinds(["b, c", " café", "two\nlines", "b, c", "cafe\u0301", "two\nlines"]))
    expected = {"kind=b, c": -1, "kind=café": 0, "kind=two\nlines": 1}
    assert result["coef"] == pytest.approx(expected)


def test_a_number_among_more_texts_is_a_category(fit):
    assert list(fit(with_kinds("AB1AB"))["coef"]) == ["kind=1", "kind=A", "kind=B"]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["n.d.", "n.d.", "n.d.", "1.5", "2.5"], "'n.d.' is not a number"),
        (["#REF!", "#REF!", "#REF!"], "'#REF!' is not a number"),
        (["$1.50", "$2.50", "$1.50"], "'$1.50' is not a number"),
        ([f"{i} kg" for i in range(9)], "9 different texts in 9 rows"),
        (["North", "north", "South"], "both 'North' and 'north'"),
        (["North", "South", "Total"], "row of totals"),
        (["EU", "NA", "EU"], "1 in 'kind'"),
    ],
)
def test_doubtful_text_becomes_categories_only_on_request(fit, kinds, message):
    assert message in fit(with_kinds(kinds), code=1)
    result = fit(with_kinds(kinds), "--categories", "kind")
    assert list(result["coef"]) == [f"kind={kind}" for kind in sorted(set(kinds))]


BAD = {
    "holds no table": "",
    "no rows below": "a,b,y\n",
    "no column to use": "y\n1\n2\n",
    "2 columns are named 'a'": CLEAN.replace("b", "a"),
    "'Y' differs only in case": CLEAN.upper(),
    "no row is complete": "a,y\n,1\n,2\n",
    "Line: 4": with_row("1,2"),
    "Line: 8": CLEAN + "1,2,3,4\n",
    "never closed": with_row('"1,2,3'),
    "not row names": "a,y\n1,5,2\n1,7,3\n",
    "'1,5' is not a number with the decimal mark '.'": with_row('"1,5",1,2'),
    "'x' is not a number": "a,y\n1,x\n2,z\n",
    "limit of 1,000 categories": with_kinds(f"k{i // 3}" for i in range(3100)),
    "Save the table as CSV": b"PK\x03\x04....",
    "cannot be decoded": bytes(range(256)),
    "ended before": gzip.compress(CLEAN.encode())[:-12],
    "cannot be read": SAME["parquet"][:-50],
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_a_message(fit, message):
    assert message in fit(BAD[message], code=1)


def test_no_damage_to_a_file_gives_a_traceback():
    rng = np.random.default_rng(0)
    for _ in range(25):
        damaged = list(SAME[rng.choice(["clean", "all at once", "row names"])])
        for place in rng.integers(len(damaged), size=3):
            damaged[place] = rng.choice([*'",;\n\r\t\0#x', ""])
        result = CliRunner().invoke(main, "fit - -t y", "".join(damaged), catch_exceptions=False)
        assert result.exit_code == 0 or "Error: " in result.stderr


def test_names_stay_text(jaxreg_, fit):
    names = ["'); SELECT 1; --", '$\\frac{"$ \x1b[31m']
    header = ",".join('"' + name.replace('"', '""') + '"' for name in [*names, "=1+1"])
    Path("a=1").mkdir()
    Path("a=1/it's1.csv").write_text("a,b,y\n")
    (file := Path("a=1/it's[1].csv")).write_text(CLEAN.replace("a,b,y", header))
    assert_clean(fit(file, "--save", "model", "--plot", "fit.svg", target="=1+1"), names)
    assert "\\x1b[31m" in jaxreg_("fit", file, "--target", "=1+1").stdout
    assert jaxreg_("predict", "model", file).stdout.startswith("prediction\n")
    pd.read_csv(file).to_parquet(file)
    assert_clean(fit(file, target="=1+1"), names)


@pytest.mark.parametrize(
    "header", ['\ufeff"area\n(m2)",y', '"x", "y"', "\ufeff\nx,y", '"A\ntitle"\n\nx,y']
)
def test_the_header_is_split_as_the_rows_are(fit, header):
    result = fit(header + "\n" + "".join(f"{x},{2 * x}\n" for x in range(30)))
    assert list(result["coef"].values()) == pytest.approx([2])
    assert result["scores"]["train"]["rows"] == 30


def test_excluding_a_column_vouches_for_its_one_average(fit):
    table = "grade,x,y\nGood,1,2\nAverage,2,4\nPoor,3,6\n"
    assert "or --exclude 'grade'" in fit(table, "--features", "x", code=1)
    assert fit(table, "--exclude", "grade")["coef"] == pytest.approx({"x": 2})


def test_weights_that_are_all_zero_are_named(fit):
    options = "--model", "ridge", "--alpha", 1, "--weights", "w"
    assert "non-zero weight" in fit("x,y,w\n1,2,0\n2,3,0\n", *options, code=1)
