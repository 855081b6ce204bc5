import json

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.readers.formats.rocprofv3_json.counters import _by_kernel
from rocprof_pipeline.readers.formats.rocprofv3_json.structures import Sample
from tests.metrics.damage import damaged

NUMBERS = st.one_of(
    st.integers(0, 1 << 64).map(str),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.from_regex(r"(0|[1-9][0-9]{0,19})\.[0-9]{1,19}", fullmatch=True),
)
SAMPLES = st.lists(st.tuples(st.sampled_from([0, 7, 1791, 0x2_0000_0682]), NUMBERS), max_size=8)


def array(samples, blank=""):
    sample = ' { "counter_id" : { "handle" : %d } , "value" : %s } '.replace(" ", blank)
    return f"[{blank}{','.join(sample % own for own in samples)}]"


def parsed(text, extents):
    found = _by_kernel(text, np.array(extents, np.int64).reshape(-1, 2))
    return found and [column.tolist() for column in found]


@given(st.lists(SAMPLES, max_size=3), st.sampled_from(["", " ", "\r\n\t"]))
def test_values_are_rounded_as_python_rounds_them(arrays, blank):
    texts = [array(samples, blank) for samples in arrays]
    ends = np.cumsum([0, *map(len, texts)])
    every = [sample for samples in arrays for sample in samples]
    assert parsed("".join(texts).encode(), np.column_stack([ends[:-1], ends[1:]])) == [
        list(map(len, arrays)),
        [handle for handle, _ in every],
        [float(json.loads(number)) for _, number in every],
    ]


@given(damaged(array([(7, "1.0"), (7, "20.5"), (7, "3"), (8, "1e9")])))
def test_whatever_it_accepts_a_real_parser_reads_alike(text):
    if found := parsed(b"[" + text[1:], [0, len(text)]):
        samples = msgspec.json.decode(b"[" + text[1:], type=list[Sample])
        assert found[1:] == [[s.counter_id.handle for s in samples], [s.value for s in samples]]


@given(st.integers(-5, 120) | st.just((1 << 63) - 1), st.integers(-5, 120))
def test_no_extent_reaches_outside_the_text(start, stop):
    text = array([(7, "1"), (7, "2")]).encode()
    found = parsed(text, [start, stop])
    assert found is None or (stop == len(text) and found[2] == [1, 2][2 - found[0][0] :])
