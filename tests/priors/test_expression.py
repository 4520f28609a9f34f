"""The expression language, and `+` and `*` in Python."""

import random
import re
from collections import Counter

import pytest
import torch

from proxygp import architecture
from proxygp.errors import InputError
from proxygp.priors import expression
from proxygp.priors.architecture import Architecture
from proxygp.priors.units import UNITS


def refusal(text, input_dim=2):
    with pytest.raises(InputError) as error:
        architecture(text, input_dim)
    return str(error.value)


# The bar marks the spot that the message must point at.
@pytest.mark.parametrize(
    ("marked", "advice"),
    [
        ("|", ", ".join(sorted(UNITS))),
        ("erf + |rleu", ", ".join(sorted(UNITS))),
        ("erf +|", "expected '(' or one of"),
        ("erf *|* relu", "expected '(' or one of"),
        ("|__import__('os')", "expected '(' or one of"),
        ("erf |- relu", "'+', '*' or the end"),
        ("erf|)", "'+', '*' or the end"),
        ("(erf + relu|", "'+', '*' or ')'"),
        ("erf(|3)", "an option such as"),
        ("erf(depth |3)", "'=' and a value for depth"),
        ("erf(depth=|)", "a number, a [list]"),
        ("erf(depth=2 |ard=true)", "',' or ')'"),
        ("erf(depth=2, |depth=3)", "depth is given twice"),
        ("erf(dims=[0|)", "',' or ']'"),
        (
            "relu * rbf(|depth=2)",
            "ard, center_variance, dims, output_variance, scale, width_variance",
        ),
        ("erf(|depth=0)", "from 1 to 256"),
        ("erf(|depth=2.5)", "whole number"),
        ("erf(|residual=1)", "true or false"),
        ("erf(|dims=[2])", "from 0 to 1"),
        ("erf(|dims=[0, 0])", "distinct"),
        ("erf(|dims=[])", "distinct"),
        ("erf(|bias_variance=-1)", "positive number"),
        ("erf(|bias_variance=nan)", "positive number"),
        ("erf(|bias_variance=1e-60)", "from 1e-30"),
        ("erf(bias_variance=|1e999)", "too large"),
        ("erf(depth=2, |weight_variance=[1e308, 1e308])", "to 1e+30"),
        ("erf(|weight_variance=[1, 2, 3])", "a list of 2"),
        ("leaky_relu(|slope=2)", "from 0 to 1"),
        ("periodic(|base=periodic)", "one of cosine"),
        ("erf +\n\t|sinc", "one of the units"),
        ("erf + " * 20 + "|sinc + " + "erf + " * 9, "one of the units"),
    ],
)
def test_an_error_points_at_the_spot_and_says_what_is_allowed(marked, advice):
    before, after = marked.split("|")
    message, excerpt, pointer = refusal(before + after).split("\n")
    assert f"character {len(before) + 1}:" in message
    assert advice in message
    assert excerpt[pointer.index("^") :] == after[:30]


def nested(levels):
    return "(" * levels + "erf" + ")" * levels


def product_of_sums(factors):
    return "*".join(["(erf+relu)"] * factors)


def test_expressions_at_the_limits_are_accepted():
    assert len(architecture(nested(expression.MAX_NESTING), 1).terms) == 1
    assert len(architecture("+".join(["erf"] * expression.MAX_ATOMS), 1).atoms) == 32
    assert len(architecture(product_of_sums(6), 1).terms) == expression.MAX_TERMS


# Were a limit applied only after the work, these would overflow the stack or never finish.
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (nested(17), "limit of 16"),
        (nested(1900), "limit of 16"),
        ("+".join(["erf"] * 33), "limit of 32 units"),
        (product_of_sums(6) + "+erf", "limit of 64 terms"),
        (product_of_sums(300), "limit of 64 terms"),
        (nested(10**6), "over 4000 characters"),
        ("erf(output_variance=1e20) * erf(output_variance=1e20)", "to 1e+30"),
    ],
    ids=lambda value: value[:20],
)
def test_expressions_past_the_limits_are_refused(text, limit):
    assert limit in refusal(text)


@pytest.mark.parametrize(
    ("text", "input_dim"), [(None, 1), ("erf", 0), ("erf", 1.5), ("erf", True)]
)
def test_arguments_of_the_wrong_kind_are_refused(text, input_dim):
    assert "must be" in refusal(text, input_dim)


def test_mutated_expressions_give_a_working_prior_or_a_pointed_error():
    rng = random.Random(0)
    valid = [
        "(erf + erf) * relu",
        "leaky_relu(slope=0.1, depth=2, residual=true) + rbf(width_variance=[1, 2], ard=false)",
        "periodic(period=12, dims=[0], base=erf) * relu(bias_variance=3, output_variance=2)",
    ]
    pieces = [*UNITS, *"()[]+*=,.- 012", "true", "dims", "1e999", "1e-9", "é", "²", "٣", "\0", "'"]
    outcomes = Counter()
    for _ in range(4000):
        tokens = re.findall(r"[\w.]+|.", rng.choice(valid))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(tokens))
            tokens[at : at + rng.randint(0, 1)] = rng.choices(pieces, k=rng.randint(0, 1))
        text = "".join(tokens)
        try:
            arch = architecture(text, 2)
        except InputError as error:
            column = re.fullmatch(r"Bad expression at character (\d+): .+\n.*\n +\^", str(error))
            assert column and int(column[1]) <= len(text) + 1, text
            outcomes["refused"] += 1
        else:
            x = torch.eye(2, dtype=torch.float64)
            assert arch.covariance(arch.fixed_values(), x, x).isfinite().all(), text
            outcomes["accepted"] += 1
    assert min(outcomes["accepted"], outcomes["refused"]) > 400


def test_a_product_of_sums_has_one_output_variance_for_each_term():
    values = architecture("(erf(output_variance=2) + erf) * relu(output_variance=3)", 1).settings
    outputs = {key: value.value for key, value in values.items() if "output" in key}
    assert outputs == {"erf_1*relu.output_variance": (6,), "erf_2*relu.output_variance": (3,)}


def test_ard_gives_a_variance_to_each_input_that_a_unit_reads():
    arch = Architecture("erf + relu(dims=[0, 2]) + leaky_relu(ard=false)", 3, ard=True)
    sizes = [len(value) for key, value in arch.fixed_values().items() if "weight" in key]
    assert sizes == [3, 2, 1]


def test_python_operators_mean_the_same_as_an_expression():
    erf, relu, rbf = (architecture(name, 2) for name in ("erf(depth=2)", "relu", "rbf"))
    built = (erf + relu) * (rbf + relu * erf) + rbf
    written = architecture("(erf(depth=2) + relu) * (rbf + relu * erf(depth=2)) + rbf", 2)
    assert (built.terms, built.settings) == (written.terms, written.settings)


def test_python_operators_keep_ard_and_refuse_mismatches():
    erf, with_ard = architecture("erf", 2), Architecture("erf", 2, ard=True)
    assert len((with_ard * with_ard).fixed_values()["erf_2.weight_variance"]) == 2
    with pytest.raises(InputError, match="ard"):
        erf + with_ard
    with pytest.raises(InputError, match="2 and 3 inputs"):
        erf * architecture("erf", 3)
    with pytest.raises(TypeError):
        erf * 2
