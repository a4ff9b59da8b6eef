import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.cells import to_number
from pyg_setpool.data.readers.table import Table


@pytest.fixture
def table(tmp_path):
    return lambda text: Table(File.at(tmp_path / "t.csv"), text, spaces=True)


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
def test_dialects(table, text, expected):
    parsed = table(text)
    cells = parsed.cells().to_numpy().tolist()
    assert [[to_number(c, parsed.decimal_comma) or c for c in row] for row in cells] == expected


@pytest.mark.parametrize("first", ["a", '5" disk'])
def test_an_open_quote_swallows_no_rows(table, first):
    with pytest.raises(DataError, match=r"t\.csv.*EOF inside string"):
        table(f'{first},1\nb,"2\nc,3\n').cells()


def test_rows_know_their_lines(table):
    text = '# exported\nMy title\n\nid,note\na,"two\nlines"\n,\nb,\n'
    assert table(text).cells().index.tolist() == [4, 5, 8]
