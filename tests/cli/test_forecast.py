"""Tables as people save them, and what `forecast` writes and draws."""

import csv
import json
import re
from datetime import date, timedelta
from xml.etree import ElementTree

import numpy as np
import pytest

from support.cli import json_lines, message, native

VALUES = [1200.5, 987.25, -15.0, 1_234_567.75, 40.0, 0.5] * 2 + [77.0, 3100.125]
DAYS = [date(2024, 1, 25) + timedelta(index) for index in range(len(VALUES))]
NEXT = ["2024-02-08", "2024-02-09"]


def rows(day=str, number=str, separator=",", header=("date", "sales")):
    lines = [
        header,
        *((day(when), number(value)) for when, value in zip(DAYS, VALUES, strict=True)),
    ]
    return [separator.join(line) for line in lines if line]


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def saved(lines, encoding="utf-8", end="\n"):
    return "".join(line + end for line in lines).encode(encoding)


CLEAN = rows()
TABLES = {
    "clean": saved(CLEAN),
    "bom-crlf": saved(CLEAN, "utf-8-sig", "\r\n"),
    "utf-16-tabs": saved(rows(separator="\t"), "utf-16", "\r\n"),
    "windows-1252": saved(rows(number="{} €".format, header=("Date", "Café")), "cp1252"),
    "semicolons": saved(rows("{:%d.%m.%Y}".format, german, ";")),
    "stated-separator": saved(["sep=|", *rows(separator="|")]),
    "french": saved(rows("{:%d/%m/%Y}".format, lambda v: german(v).replace(".", "\u202f"), ";")),
    "american": saved(rows("{:%m/%d/%y}".format, '"${:,}"'.format)),
    "accounting": saved(rows('"{:%b %d, %Y}"'.format, lambda v: f"({-v})" if v < 0 else f" {v} ")),
    "scientific": saved(rows("{:%Y%m%d}".format, "{:.10E}".format)),
    "midnight": saved(rows("{}T00:00:00Z".format)),
    "titles": saved(["Sales; 2024", "Exported,2024-03-01", ",", *CLEAN]),
    "empty-rows": saved(["", *CLEAN[:4], "", ",", *CLEAN[4:], "", ""]),
    "empty-columns": saved([f",{line},," for line in CLEAN]),
    "no-header": saved(CLEAN[1:]),
    "title-only": saved(["Sales", *CLEAN[1:]]),
    "joined": saved([*CLEAN[:5], CLEAN[0], *CLEAN[5:]]),
    "newest-first": saved([CLEAN[0], *CLEAN[:0:-1]]),
    "sorted-as-text": saved(
        sorted(rows("{:%d/%m/%Y}".format), key=lambda row: (row[0] != "d", row))
    ),
    "row-labels": saved([f"{i - 1 if i else ''},{line}" for i, line in enumerate(CLEAN)]),
    "labels": saved(["Place," + CLEAN[0], *(f"Total Wine,{line}" for line in CLEAN[1:])]),
    "quoted-remarks": saved([f'{line},"a; ""b"",\nc"' for line in CLEAN]),
}
WITHOUT_DATES = {
    "values": saved(map(str, VALUES)),
    "decimal-commas": saved(["sales", *map(german, VALUES)]),
    "thousands": saved(map("{:,}".format, VALUES)),
    "row-labels": saved([",0", *(f"{i},{value}" for i, value in enumerate(VALUES))]),
}


@pytest.fixture
def forecast(task, tmp_path):
    """Runs the command on a file's bytes."""

    def run(data, *flags):
        (tmp_path / "in.csv").write_bytes(data)
        return native("forecast", bundle, "--input=in.csv", "--horizon=2", *flags, cwd=tmp_path)

    bundle, run.model = task("forecasting")
    return run


def check(forecast, data, values, times, *flags, note=None):
    result = forecast(data, "--json", *flags)
    assert result.returncode == 0, result.stderr
    assert note in result.stderr.decode() if note else not result.stderr
    found, expected = json.loads(result.stdout), forecast.model.forecast(values, horizon=2)
    assert (found["quantiles"], found["times"]) == (expected.quantiles, times)
    np.testing.assert_allclose(found["values"], expected.values, rtol=1e-9)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_as_the_clean_file(forecast, name):
    check(forecast, TABLES[name], VALUES, NEXT)


@pytest.mark.parametrize("name", WITHOUT_DATES)
def test_a_table_without_dates_is_read_from_the_top(forecast, name):
    check(forecast, WITHOUT_DATES[name], VALUES, None)


def test_missing_values_keep_their_place(forecast):
    cells = ["", "1", "NA", "4", "#N/A", "-", "2", "9"]
    values = [float(cell) if cell.isdigit() else None for cell in cells]
    lines = [f"{2010 + index},{cell}" for index, cell in enumerate(cells)]
    check(forecast, saved(["Year,n", *lines[::-1]]), values, ["2018", "2019"])
    check(forecast, saved(["n", *(cell or '""' for cell in cells)]), values, None)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ("2023-11-30|2023-12-31|2024-01-31", "2024-02-29|2024-03-31"),
        ("Nov-23|Dec-23|Jan-24", "2024-02-01|2024-03-01"),
        ("2023Q3|2023Q4|2024Q1", "2024-04-01|2024-07-01"),
        ("2020-W52|2020-W53|2021-W01", "2021-01-11|2021-01-18"),
        ("01/11/2023|01/12/2023|01/01/2024", "2024-02-01|2024-03-01"),
        ("2024-02-02|2024-02-05|2024-02-06", "2024-02-07|2024-02-08"),
        (
            "1/31/2024 11:00 PM|2/1/2024 12:00 AM|2/1/2024 1:00 AM",
            "2024-02-01 02:00:00|2024-02-01 03:00:00",
        ),
        ("01/02/2024|01/03/2024|01/04/2024", None),
    ],
)
def test_times_order_the_rows_and_go_on_evenly(forecast, times, following):
    lines = [f"{time},{value}" for time, value in zip(times.split("|"), (5, 9, 6), strict=True)]
    check(forecast, saved(["when,n", *lines[::-1]]), [5, 9, 6], following and following.split("|"))


def test_what_is_assumed_is_said(forecast):
    check(forecast, saved([*CLEAN, "Total,99", "Source: us"]), VALUES, NEXT, note="is a footer")
    gap = saved(CLEAN[:3] + CLEAN[4:])
    check(forecast, gap, VALUES[:2] + VALUES[3:], NEXT, note="from 2024-01-26 to 2024-01-28")
    check(forecast, b"n\n1\n\n2\n4\n", [1, 2, 4], None, note="write NA")
    check(forecast, b"Monat;n\nMai;1\nJuni;3\n", [1, 3], None, note="taken as the oldest")
    check(forecast, saved([CLEAN[0], ",EUR", *CLEAN[1:]]), VALUES, NEXT, note="taken as units")
    check(forecast, b"n\n#DIV/0!\n1\n3\n", [1, 3], None, note="taken as the header")
    check(forecast, b"FY,n\n2024,1\n2023,3\n", [1, 3], None, "--column=n", note="counts down")
    grouped = b't,n\n1,"1,200"\n2,950\n'
    check(forecast, grouped, [1200, 950], ["3", "4"], note="is read as 1200")
    check(forecast, grouped, [1.2, 950], ["3", "4"], "--decimal=,")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04" + bytes(40), "save the table as CSV"),
        (b"1,2,3,4\n", "runs down a column"),
        (b"a,b\n1,2\n3,4\n", "in the columns a, b; choose with --column"),
        (b"1,5\n2,5\n", "add --decimal ,"),
        (b"t;n\n1;1.200\n2;1.300\n", "line 2 of in.csv has '1.200', which may be thousands"),
        (b"n\n998\n1.002\n", "may be thousands"),
        (b"t;n\n1;1.5\n2;1,5\n3;2.5\n", "line 3 of in.csv has '1,5'"),
        (b"t,n\n1,5%\n2,0.06\n", "percent sign"),
        (b"t,n\n1,x\n2,5\n3,6\n", "line 2 of in.csv has 'x'"),
        (saved(["2024-01-24,x", *CLEAN[1:]]), "line 1 of in.csv has 'x'"),
        (b"t,n\n1,5 kg\n2,6 kg\n", "no column of values"),
        (b'n\n1\n"2\n3\n', "never closed"),
        (saved(rows(number=german)), "line 2 of in.csv has 3 cells"),
        (saved([*CLEAN, CLEAN[3]]), "lines 4 and 16 of in.csv are both for 2024-01-27"),
        (saved([*CLEAN, "2024-02-30,1"]), "line 16 of in.csv has '2024-02-30'"),
        (b"d,n\n01/02/2024,1\n02/01/2024,2\n", "day or the month"),
        (b"year,month,n\n2024,1,5\n2023,12,6\n2023,11,7\n", "sort the rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_that_could_be_misread_is_refused(forecast, data, cause):
    assert cause in message(forecast(data))


TWO = saved(["date,a <&>,b", *(f"{line},{index}" for index, line in enumerate(CLEAN[1:]))])
BOTH = ("--column=A <&>", "--column=3", "--quantiles=0.1,0.5,0.9")


def test_columns_are_chosen_by_name_or_number_and_written_in_each_format(forecast, tmp_path):
    results = forecast.model.forecast([VALUES, range(14)], horizon=2, quantiles=[0.1, 0.5, 0.9])
    expected = np.stack([one.values for one in results])
    result = forecast(TWO, *BOTH, "--column=c", "--json")
    *lines, failed = json_lines(result.stdout)
    assert [line["column"] for line in lines] == ["a <&>", "b"]
    assert (result.returncode, failed["error"]) == (
        1,
        "in.csv has no column 'c'; it has date, a <&>, b",
    )
    np.testing.assert_allclose([line["values"] for line in lines], expected, rtol=1e-9)
    forecast(TWO, *BOTH, "-o", "out.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-9)
    forecast(TWO, *BOTH, "-o", "out.csv")
    header, *cells = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["series", "step", "time", "0.1", "0.5", "0.9"]
    assert cells[3][:3] == ["b", "2", NEXT[1]]
    np.testing.assert_allclose(np.float64([row[3:] for row in cells]), np.hstack(expected).T)
    shown = forecast(TWO, *BOTH[1:]).stdout.decode().splitlines()[2].split()
    np.testing.assert_allclose(np.float64(shown[2:]), expected[1, :, 1], atol=0.01)


def test_a_table_of_the_input_folder_is_never_the_output(task, tmp_path):
    (tmp_path / "sales.csv").write_bytes(TABLES["clean"])
    words = ("forecast", task("forecasting")[0], "--input", tmp_path, "-o")
    assert "is an input too" in message(native(*words, tmp_path / "sales.csv"), 2)
    assert (tmp_path / "sales.csv").read_bytes() == TABLES["clean"]
    assert native.text(*words, tmp_path / "new.csv").startswith("Wrote 1 result")


def test_a_pipe_holds_a_table_or_json_lines(task):
    bundle, model = task("forecasting")
    for data in (TABLES["utf-16-tabs"], json.dumps({"series": VALUES}).encode()):
        found = native.json("forecast", bundle, input=data)["values"]
        np.testing.assert_allclose(found, model.forecast(VALUES).values, rtol=1e-9)


def test_the_svg_puts_the_history_and_the_bands_where_its_axis_says(forecast, tmp_path):
    assert forecast(TWO, *BOTH, "--plot", "plot.svg").returncode == 0
    first, second = ElementTree.parse(tmp_path / "plot.svg").findall("{*}g")
    assert {"a <&>", "history", "10-90%", "median", "2024-02-07"} <= {one.text for one in first}
    ticks = [
        (float(one.get("y")) - 4, float(one.text))
        for one in second
        if one.get("text-anchor") == "end"
    ]
    scale = np.polyfit(*zip(*ticks, strict=True), 1)
    history, band, median = (
        np.polyval(scale, np.float64(re.findall(r",([\d.]+)", path.get("d"))))
        for path in second.findall("{*}path")
        if "L" in path.get("d")
    )
    low, middle, high = forecast.model.forecast(
        range(14), horizon=2, quantiles=[0.1, 0.5, 0.9]
    ).values
    np.testing.assert_allclose(history, range(14), atol=1e-3)
    np.testing.assert_allclose(median, middle, atol=1e-3)
    np.testing.assert_allclose(band[1:-1], [*high, *low[::-1]], atol=1e-3)


def test_without_a_file_the_plot_is_text_that_fits_the_terminal(forecast):
    title, *lines, axis, times, legend = (
        forecast(TWO, "--plot", "--column=b").stdout.decode().splitlines()
    )
    assert legend.split()[1:] == ["history", "░", "10-90%", "▒", "30-70%", "●", "median"]
    assert (title.strip(), max(map(len, [*lines, axis, times])) <= 80) == ("b", True)
    assert "2024-02-0" in times
    dots = [match.start() for line in lines if (match := re.search("[\u2801-\u28ff]", line))]
    assert len(dots) > 3
    assert dots == sorted(dots, reverse=True)  # the history rises
    assert min(line.index("●") for line in lines if "●" in line) > dots[0]
    assert json.loads(forecast(TWO, "--plot", "--column=b", "--json").stdout)["column"] == "b"
