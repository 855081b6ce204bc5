"""The panels' language groups its operators as Python does."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline import ProfilerError
from rocprof_pipeline.analysis.panels.syntax import postfix

SIGNS = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "|", "&"])


def _longer(inner):
    return st.one_of(
        st.builds("{} {} {}".format, inner, SIGNS, inner),
        st.builds("({} <= {} and {} or {})".format, *[inner] * 4),
        st.builds("({} if {} else {} if a else b)".format, *[inner] * 3),
        st.builds("MIN({}, {})".format, inner, inner),
        st.builds("({})".format, inner),
        st.builds("-{}".format, inner),
    )


def bracketed(formula):
    stack = []
    for kind, detail, count in postfix(formula):
        operands = [stack.pop() for _ in range(count)][::-1]
        if kind == "call":
            detail += f"({','.join(operands)})"
        elif detail == "else":
            detail = "({} if {} else {})".format(*operands)
        elif operands:
            detail = (
                f"(-{operands[1]})" if operands[0] == "0" else f"({f' {detail} '.join(operands)})"
            )
        stack.append(detail)
    return stack.pop()


@given(st.recursive(st.sampled_from(["a", "b[3]", "2.5e-1"]), _longer, max_leaves=12))
def test_operators_bind_as_in_python(formula):
    assert ast.dump(ast.parse(bracketed(formula))) == ast.dump(ast.parse(formula))


@pytest.mark.parametrize(
    ("formula", "place"),
    [("a < b < c", 7), ("(a, b)", 3), ("a if b", 7), ("a else b", 3), ("F(a", 4), ("a ? b", 3)],
)
def test_a_fault_is_placed(formula, place):
    with pytest.raises(ProfilerError, match=f"at character {place}:"):
        postfix(formula)
