import io
import itertools

import numpy as np
import pandas as pd
import pytest

HEADER, ABOVE, BELOW = "name,x,y\n", "a,1,5\nb,2,9\nc,4,10\n", "d,7,12\ne,8,19\nf,12,18\n"
ROWS = ABOVE + BELOW
LINE = pytest.approx(np.polyfit([1, 2, 4, 7, 8, 12], [5, 9, 10, 12, 19, 18], 1)[::-1])
WITH_TOTALS = {
    "last": ROWS + "Total,34,73\n",
    "first": "ALL,34,73\n" + ROWS,
    "in the middle": ABOVE + '"Sum:",34,73\n' + BELOW,
    "before a note": ROWS + "Grand total,34,73\n,,\nSource: a survey of all farms,,\n",
    "marked in a used column": ROWS + ",Total,73\n",
    "rounded average": ROWS + "Average,5.7,12.2\n",
    "both": ROWS + "Total,34,73\nMean,5.667,12.17\n",
    "a mean beside a sum": ROWS + "Total,5.67,73\n",
    "subtotals": ABOVE + "Subtotal,7,24\n" + BELOW + "Subtotal,27,49\nTotal,34,73\n",
    "named subtotals": ABOVE + "North Total,7,24\n" + BELOW + "South Total,27,49\nGrand Total,34,73\n",
    "beside a label like a mark": ROWS.replace("b,", "all,") + "Total,34,73\n",
}


@pytest.mark.parametrize("kind", WITH_TOTALS)
def test_marked_totals_are_left_out(fit_text, kind):
    outcome = fit_text(HEADER + WITH_TOTALS[kind], "y ~ x")
    assert list(outcome.json["coef"].values()) == LINE and "totals" in outcome.err


def test_a_word_on_every_row_hides_no_mark(fit_text):
    content = "".join(f"All ages,{line}\n" for line in (HEADER + WITH_TOTALS["last"]).splitlines())
    assert fit_text(content, "y ~ 1").json["coef"] == pytest.approx({"Intercept": 73 / 6})


def test_in_a_workbook_too(run):
    pd.read_csv(io.StringIO(HEADER + WITH_TOTALS["subtotals"])).to_excel("book.xlsx", index=False)
    assert list(run("fit", "book.xlsx", "y ~ x", "--format", "json").json["coef"].values()) == LINE


def test_the_other_rows_keep_their_numbers(fit_text):
    assert "row 3 is -2" in fit_text("name,y\nTotal,7\na,4\nb,-2\nc,5\n", "y ~ 1", "--family", "poisson").refusal


@pytest.mark.parametrize("rows", [ABOVE + ",34,73\n" + BELOW, ABOVE + "Total,3.1,73\n" + BELOW])
def test_a_doubtful_row_is_refused_until_it_is_declared_data(fit_text, rows):
    assert "row 4 holds sums" in fit_text(HEADER + rows, "y ~ x").refusal
    assert fit_text(HEADER + rows, "y ~ x", "--keep-totals").json["n"] == 7


DATA = {
    "one sum by chance": "a,1,5\nb,2,9\nc,3,10\nall,6,31\n",
    "a label Total": ROWS + "Total,13,20\n",
    "a frequent label": "a,1,2\na,2,3\nall,3,5\na,5,1\nall,4,4\n",
    "flags": "a,1,4\nb,1,3\nc,0,2\nd,2,9\n",
    "centred": "".join(f"a,{x},{y}\n" for x, y in itertools.product([-1, 0, 1], repeat=2)),
}


@pytest.mark.parametrize("kind", DATA)
def test_data_stays(fit_text, kind):
    outcome = fit_text(HEADER + DATA[kind], "y ~ x")
    assert (outcome.json["n"], outcome.err) == (DATA[kind].count("\n"), "")
