"""The parser of expressions such as `(erf + erf) * relu(dims=[0])`."""

import math
import re
from dataclasses import dataclass
from typing import NoReturn

from proxygp.errors import InputError
from proxygp.priors.options import OptionError, Options, Setting, Value
from proxygp.priors.units import Unit
from proxygp.priors.units.base import AUTO, ENTRY_POINTS, find_unit, unit_names

MAX_CHARACTERS = 4000
MAX_NESTING = 16
MAX_ATOMS = 32
MAX_TERMS = 64

_PATH = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
_TOKEN = re.compile(rf"(?P<number>-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)|{_PATH}|\S", re.ASCII)

Terms = list[tuple[int, ...]]


@dataclass(frozen=True)
class Atom:
    """One unit as written: the inputs it reads and its hyperparameters' fixed values."""

    unit: Unit
    dims: tuple[int, ...]
    settings: dict[str, Setting]
    output_variance: Setting
    scale: float  # of its features, as a multiple of the usual: it moves the hyperpriors


def parse(text: str, input_dim: int, ard: bool) -> tuple[list[Atom], Terms]:
    """The atoms in order, and the expanded sum: each term lists the atoms that it multiplies."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The expression has over {MAX_CHARACTERS} characters. Shorten it.")
    parser = _Parser(text, input_dim, ard)
    terms = parser.sum(nesting=0)
    parser.expect("", "'+', '*' or the end")
    return parser.atoms, terms


def _unknown_unit(name: str) -> str:
    expected = f"expected '(' or one of the units {', '.join(unit_names())}"
    if name == AUTO:
        return f"{expected}. {AUTO} is not a unit: give it alone, as a model's kernel"
    if not name.isidentifier():
        return expected
    return (
        f"{expected}. If {name} is a unit of your own, import its class, give its dotted path, or "
        f"install the package that lists it under {ENTRY_POINTS}"
    )


class _Parser:
    def __init__(self, text: str, input_dim: int, ard: bool) -> None:
        self.text, self.input_dim, self.ard = text, input_dim, ard
        self.tokens = list(_TOKEN.finditer(text))
        self.position = 0
        self.atoms: list[Atom] = []

    @property
    def token(self) -> str:
        return self.tokens[self.position][0] if self.position < len(self.tokens) else ""

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        column = self.tokens[position].start() if position < len(self.tokens) else len(self.text)
        start = max(0, column - 60)
        excerpt = "".join(c if c.isprintable() else " " for c in self.text[start : column + 30])
        pointer = " " * (column - start) + "^"
        raise InputError(
            f"Bad expression at character {column + 1}: {problem}.\n  {excerpt}\n  {pointer}"
        )

    def accept(self, token: str) -> bool:
        found = self.token == token
        self.position += found
        return found

    def expect(self, token: str, allowed: str) -> None:
        if not self.accept(token):
            self.fail(f"expected {allowed}")

    def limit_terms(self, count: int, operator: int) -> None:
        if count > MAX_TERMS:
            self.fail(f"this expands to more than the limit of {MAX_TERMS} terms", operator)

    def sum(self, nesting: int) -> Terms:
        terms = self.product(nesting)
        while self.accept("+"):
            operator = self.position - 1
            terms += self.product(nesting)
            self.limit_terms(len(terms), operator)
        return terms

    def product(self, nesting: int) -> Terms:
        terms = self.factor(nesting)
        while self.accept("*"):
            operator = self.position - 1
            others = self.factor(nesting)
            self.limit_terms(len(terms) * len(others), operator)
            terms = [left + right for left in terms for right in others]
        return terms

    def factor(self, nesting: int) -> Terms:
        if self.token != "(":
            self.atoms.append(self.atom())
            return [(len(self.atoms) - 1,)]
        if nesting == MAX_NESTING:
            self.fail(f"brackets nest deeper than the limit of {MAX_NESTING}")
        self.position += 1
        terms = self.sum(nesting + 1)
        self.expect(")", "'+', '*' or ')'")
        return terms

    def atom(self) -> Atom:
        name = self.token
        try:
            kind = find_unit(name)
        except InputError as error:
            if "." not in name:
                raise
            self.fail(str(error).removesuffix("."))
        if kind is None:
            self.fail(_unknown_unit(name))
        if len(self.atoms) == MAX_ATOMS:
            self.fail(f"there are more than the limit of {MAX_ATOMS} units")
        self.position += 1
        given, positions = self.options() if self.accept("(") else ({}, {})
        try:
            options = Options(given, self.ard)
            dims = options.indices("dims", self.input_dim)
            unit = kind(options, len(dims))
            settings = dict(options.settings)
            output_variance = options.hyperparameter("output_variance")
            scale = options.number("scale", 1.0, 1e-4, 1e4)
            options.refuse_unknown(name)
        except OptionError as error:
            problem, position = str(error), positions.get(error.key)
        else:
            return Atom(unit, dims, settings, output_variance, scale)
        self.fail(problem, position)

    def options(self) -> tuple[dict[str, Value], dict[str, int]]:
        given: dict[str, Value] = {}
        positions: dict[str, int] = {}
        while not self.accept(")"):
            key = self.token
            if not key.isidentifier():
                self.fail("expected ')' or an option such as dims=[0]")
            if key in given:
                self.fail(f"{key} is given twice")
            positions[key] = self.position
            self.position += 1
            self.expect("=", f"'=' and a value for {key}")
            given[key] = self.value()
            if self.token != ")":
                self.expect(",", "',' or ')'")
        return given, positions

    def value(self) -> Value:
        if self.accept("["):
            numbers: list[int | float] = []
            while not self.accept("]"):
                numbers.append(self.number("a number or ']'"))
                if self.token != "]":
                    self.expect(",", "',' or ']'")
            return numbers
        if self.token.isidentifier():
            word = self.token
            self.position += 1
            return {"true": True, "false": False}.get(word.lower(), word)
        return self.number("a number, a [list] of numbers, true, false or a unit's name")

    def number(self, allowed: str) -> int | float:
        text = self.token
        if not text or not self.tokens[self.position]["number"]:
            self.fail(f"expected {allowed}")
        if not math.isfinite(float(text)):
            self.fail("this number is too large")
        self.position += 1
        return int(text) if text.lstrip("-").isdigit() else float(text)
