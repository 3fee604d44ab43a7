"""Parsing a mix such as `e3b * rnd + 0.5 * my_module:Mine`. Nothing is imported or evaluated."""

import math
import re
from dataclasses import dataclass

from offtrail.core.errors import InputError

MOST_TOKENS = 200
_TOKEN = re.compile(r"(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)|(?P<name>[^\W\d][\w.]*(:[^\W\d]\w*)?)|\S")


@dataclass(frozen=True)
class Mix:
    """A "sum" or "product" of names and other mixes."""

    mode: str
    terms: tuple["Node", ...]
    weights: tuple[float, ...]


Node = str | Mix


def parse(expression: str) -> Node:
    if not isinstance(expression, str):
        raise InputError(f"A bonus must be text such as 'rnd' or 'e3b*rnd', but is {expression!r}.")
    return _Parser(expression).whole()


def names(node: Node) -> list[str]:
    """The names in a mix, from left to right."""
    return [node] if isinstance(node, str) else [name for term in node.terms for name in names(term)]


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(match.lastgroup or match[0], match[0]) for match in _TOKEN.finditer(text)][::-1]

    def whole(self) -> Node:
        if len(self.tokens) > MOST_TOKENS:
            raise InputError(f"A bonus can have at most {MOST_TOKENS} names, numbers and signs.")
        node = self._sum()
        if self.tokens:
            raise self._fault("+ or *")
        return node

    def _sum(self) -> Node:
        products = [self._product()]
        while self._take("+"):
            products.append(self._product())
        terms, weights = zip(*products, strict=True)
        return terms[0] if weights == (1.0,) else Mix("sum", terms, weights)

    def _product(self) -> tuple[Node, float]:
        terms: list[Node] = []
        weight = 1.0
        while True:
            if number := self._take("number"):
                weight *= float(number)
            elif name := self._take("name"):
                terms.append(name)
            elif self._take("("):
                terms.append(self._sum())
                if not self._take(")"):
                    raise self._fault("a closing bracket")
            else:
                raise self._fault("a method's name")
            if not self._take("*"):
                break
        if not terms or not math.isfinite(weight):
            raise self._fault("a finite weight, * and a method's name")
        return terms[0] if len(terms) == 1 else Mix("product", tuple(terms), (1.0,) * len(terms)), weight

    def _take(self, kind: str) -> str:
        return self.tokens.pop()[1] if self.tokens and self.tokens[-1][0] == kind else ""

    def _fault(self, expected: str) -> InputError:
        place = f"at {self.tokens[-1][1]!r}" if self.tokens else "at its end"
        return InputError(
            f"Cannot read the bonus {self.text!r}: expected {expected} {place}. "
            "Write it like rnd, e3b*rnd, e3b+0.5*ride or my_module:MyReward."
        )
