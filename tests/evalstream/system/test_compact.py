import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.system import compact
from evalstream.system.compact import CompactList, CompactMap

ITEMS = st.none() | st.text(max_size=5)


@pytest.fixture(autouse=True, scope="module")
def packed_early():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compact, "UNPACKED", 3)
        yield


@given(st.lists(ITEMS, min_size=1), st.lists(ITEMS), st.lists(st.tuples(st.integers(0), ITEMS)), st.slices(12))
def test_a_compact_list_reads_as_a_list(first, more, changes, part):
    plain, packed = first + more, CompactList(str | None, first)
    packed.extend(more)
    for number, item in changes:
        plain[number % len(plain)] = packed[number % len(plain)] = item
    assert (list(packed), len(packed), packed[-1], packed[part]) == (plain, len(plain), plain[-1], plain[part])
    assert packed == plain and packed != [*plain, None] and packed != ["other text", *plain[1:]]
    with pytest.raises(IndexError):
        packed[len(plain)]


@given(st.lists(st.tuples(st.text("abc", max_size=2), st.integers(-1, 2**62))))
def test_a_compact_map_reads_as_a_dict(entries):
    packed = CompactMap()
    for key, value in entries:
        packed[key] = value
    assert {key: packed.get(key) for key, _ in entries} == dict(entries)
    assert "other" not in packed and all(key in packed for key, _ in entries)
