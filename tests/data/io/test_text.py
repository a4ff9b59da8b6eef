import random

import pytest

from pyg_setpool.data.io.files import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_not_judged_by_their_looks(encoding):
    rng = random.Random(0)
    texts = ["é", "€5;“a”;œ\n", "µ°±²\n", "b\0\n", "1,2\n" * 5000 + "très"]
    texts += ["".join(rng.choices("ab,;1 \néüß€", k=rng.randint(1, 9))) + "é." for _ in range(100)]
    if encoding != "cp1252":
        texts += ["\N{MINUS SIGN}1, 2\n", "名前,猫\n", "😀"]
    assert [decode(text.encode(encoding)) for text in texts] == texts


def test_bytes_of_no_encoding_stay_apart():
    assert len(set(decode(b"\x81\x8d\x90"))) == 3
