"""Shapes and amounts of memory on the command line."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dotgen import DotgenError
from dotgen.cli.sizes import parse_bytes, parse_shape


@pytest.mark.parametrize(
    "text",
    ["8x64", "8\N{MULTIPLICATION SIGN}64", "8X64", "8,64", "(8, 64)", "[8,64,]", " 8 x 64\r", "8*64", "8 64"],
)
def test_shapes_read_as_people_type_them(text):
    assert parse_shape(text) == (8, 64)


def test_short_shapes_and_sizes():
    assert [parse_shape(text) for text in ("()", "7", "(7,)", "0x3", "1_000")] == [
        (),
        (7,),
        (7,),
        (0, 3),
        (1000,),
    ]
    sizes = ["1000", "1e3", "1kB", "1.5 GB", "2GiB", "64m"]
    assert list(map(parse_bytes, sizes)) == [1000, 1000, 1000, 15 * 10**8, 2**31, 64 * 10**6]


@settings(max_examples=300)
@given(st.text("0123456789xX,*()[] -_.e+kMiB\N{SUPERSCRIPT TWO}\N{FULLWIDTH DIGIT ONE}") | st.text())
def test_any_text_gives_a_value_or_a_dotgen_error(text):
    try:
        shape = parse_shape(text)
        assert shape is None or all(type(n) is int and n >= 0 for n in shape)
        assert parse_bytes(text) > 0
    except DotgenError:
        pass
