"""Alist files, as they are saved and as they get damaged."""

import pytest

from fastinfer.codes import LDPCCode

H = [[1, 1, 0, 1, 0], [0, 1, 1, 0, 0]]
TEXT = "5 2\n2 3\n1 2 1 1 0\n3 2\n1 0\n1 2\n2 0\n1 0\n0 0\n1 2 4\n2 3 0\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "h.alist").write_bytes(text.encode())
        return LDPCCode.from_alist(tmp_path / "h.alist", **options)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", " \r\n\r\n").replace(" ", "\t"),
        "A (5, 3) code\n# made by hand\n" + TEXT.replace("3 2\n", "3 2 # rows\n"),
        "5 2\n2 3\n1 2 1 1 0\n3 2\n1\n1 2\n2\n1\n\n4 1 2\n2 3",
        TEXT.replace("\n", " "),
        TEXT.replace(" ", ","),
    ],
)
def test_spellings(read, text):
    code = read(text, iterations=3)
    assert (code.H.toarray().tolist(), code.iterations) == (H, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line of whole numbers"),
        ("999999999 2\n2 3\n", "ends before"),
        (TEXT[:-6], "call for 10 indices, but it lists 8"),
        (TEXT + "1\n", "lists 11"),
        (TEXT.replace("3 2\n", "3 3\n"), "add up to 5"),
        (TEXT.replace("1 2 4", "1 2 5"), "row 1 and column 4 disagree"),
        (TEXT.replace("1 2 4", "1 2 6"), "row 1 lists index 6"),
        (TEXT.replace("1 2 4", "1 2 2"), "row 1 lists an index twice"),
        (TEXT.replace("1 2 4", "1 -2 4"), "line 10 has '-2'"),
    ],
)
def test_damage_is_named(read, text, cause):
    with pytest.raises(ValueError, match=rf"h\.alist is not a valid alist file.*{cause}"):
        read(text)
