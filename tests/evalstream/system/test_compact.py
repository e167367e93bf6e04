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
        patch.setattr(compact, "_AT_ONCE", 2)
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


@given(st.lists(st.text(max_size=4), unique=True), st.data())
def test_numbered_keys_are_found_in_any_order_and_can_be_changed(keys, data):
    packed, cut = CompactMap(), data.draw(st.integers(0, len(keys)))
    packed.number(keys[:cut], 10)
    packed.number(keys[cut:], 500)
    plain = {key: at + (10 if at < cut else 500 - cut) for at, key in enumerate(keys)}
    for key in data.draw(st.lists(st.sampled_from(keys), max_size=2)) if keys else ():
        plain[key] = packed[key] = -1
    assert {key: packed.get(key) for key in data.draw(st.permutations(keys))} == plain
    assert "another" not in packed
