import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.tabular.table import Table


def cells(text):
    table = Table("t.csv", text.encode(), spaces=True)
    return [[table.parse(cell) for cell in row] for _, row in table.rows()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4", [[1, 2], [3, 4]]),
        ("0,5;3,5\n", [[0.5, 3.5]]),
        ("1  2\n3 4\n", [[1, 2], [3, 4]]),
        ("1.5,\t2\n", [[1.5, 2]]),
        ("a\t1,096\nb\t0,5", [["a", 1.096], ["b", 0.5]]),
        ("1,2-diol\t1,096\nb\t822", [["1,2-diol", "1,096"], ["b", 822]]),
        ('5" disk,"two\nlines"\nb,c', [['5" disk', "two lines"], ["b", "c"]]),
    ],
)
def test_dialects(text, expected):
    assert cells(text) == expected


@pytest.mark.parametrize("first", ["a", '5" disk'])
def test_an_open_quote_swallows_no_rows(first):
    with pytest.raises(DataError, match="line 2: a quote is never closed"):
        cells(f'{first},1\nb,"2\nc,3\n')
