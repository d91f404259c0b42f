"""Read a report as its reader would, and look in it for people's rows."""

import html
import re
from decimal import Decimal

import numpy as np
import pandas as pd

FIGURE = r"<svg.*?</svg>"
# More points than a curve or a histogram needs, and fewer than the rows of any data that are checked.
MOST_MARKS = 300


def _text(markup):
    return html.unescape(re.sub(r"<[^>]*>", " ", markup)).strip()


def tables(page):
    """Each table as a frame of text, indexed by its first column."""
    found = []
    for table in re.findall(r"<table.*?</table>", page, re.S):
        rows = re.findall(r"<tr.*?</tr>", table, re.S)
        head, *body = ([_text(cell) for cell in re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.S)] for row in rows)
        found.append(pd.DataFrame(body, columns=head).set_index(head[0]))
    return found


def printed(text):
    """Each number in the text, and the value of its last digit."""
    words = re.findall(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?", text.replace("\u2212", "-"))
    numbers = [Decimal(word.replace(",", "")) for word in words]
    return np.array(numbers, float), 10.0 ** np.array([number.as_tuple().exponent for number in numbers], float)


def _lines(page):
    """Table rows, paragraphs and comments, with their attributes. Of a figure, only the words."""
    page = re.sub(r"<style.*?</style>", "", page, flags=re.S)
    page = re.sub(FIGURE, lambda figure: _text(figure[0]), page, flags=re.S)
    page = re.sub(r"<tr.*?</tr>", lambda row: row[0].replace("\n", " "), page, flags=re.S)
    return html.unescape(page).splitlines()


def _holds_a_row(line, values):
    """Whether the line's numbers match one row, or one cell, more closely than chance allows.

    `values` has a column for each continuous variable. The chance that a number matches a given cell is less than its
    last digit over the column's standard deviation.
    """
    numbers, steps = printed(line)
    if not len(numbers):
        return False
    matches = np.abs(values[:, :, None] - numbers) <= steps / 2
    by_cell = np.where(matches, steps / np.nanstd(values, axis=0)[:, None], 1).min(axis=2)
    by_row = np.minimum(len(numbers) * by_cell, 1).prod(axis=1)
    # A page has hundreds of lines of rounded numbers, and hardly any number precise enough to pick out a cell.
    return len(values) * by_row.min() < 1e-6 or len(values) * by_cell.min() < 1e-2


def _draws_rows(figure):
    vertices = [len(re.findall("[ML]", path)) for path in re.findall(r'\bd="([^"]*)"', figure)]
    marks = figure.count("<use") + len(vertices)
    return "<image" in figure or max([marks, *vertices]) > MOST_MARKS


def leaks(page, data):
    """What the page gives away: lines with someone's numbers, people's names, and figures with a mark for each row."""
    personal = data.loc[:, data.nunique() > MOST_MARKS]
    values = personal.select_dtypes(float).to_numpy()
    names = personal.select_dtypes(exclude="number").to_numpy().ravel()
    return [
        *(line for line in _lines(page) if _holds_a_row(line, values)),
        *(name for name in names if name in page),
        *("a figure" for figure in re.findall(FIGURE, page, re.S) if _draws_rows(figure)),
    ]
