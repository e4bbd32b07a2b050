"""An integer program on CP-SAT that is exact for numbers of any size.

CP-SAT computes in 64 bits, and quotas in bytes times fair-sharing weights do not fit. A row, which is one
linear constraint, is first divided by its common factor. If it is still too wide, it is split as in long
addition: one row for each digit, joined by carries. Nothing is ever rounded, so a proof about the program is
a proof about the problem.
"""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

# The `cp_model` module only wraps this one, and imports pandas, which takes longer than most budgets.
from ortools.sat.python import cp_model_helper as cp_sat

from slicewright.core.solver.deadline import Deadline, OutOfTime
from slicewright.core.solver.linear import ONE, ZERO, Linear, total, weighted

_Status = cp_sat.CpSolverStatus
_BASE = 2**20
# Below 2**53, so that the objective and its bound, which CP-SAT reports as doubles, are exact.
_WIDEST_ROW = 2**50
# CP-SAT does not look at its time limit while it loads a model.
_LOAD_SECONDS_PER_ROW = 2e-6


class Minimum(NamedTuple):
    """The result of minimising one expression."""

    values: list[int] | None
    """The value of every variable in the best solution found, or None if none was found."""
    proved: bool
    """True if the solution is optimal, or if there is no solution."""
    bound: int
    """A lower bound: no solution has a smaller value than this."""


class Program:
    """A CP-SAT model whose constraints and costs are Linear expressions of any size.

    Every variable is an integer from 0 to its own upper limit. A flag is a variable whose limit is 1. A slack
    is an expression that a constraint requires to be at least 0. `is_aggregated` says that the caller has
    already pooled interchangeable things, so that CP-SAT's presolve can be skipped.
    """

    def __init__(self, deadline: Deadline, *, is_aggregated: bool = True) -> None:
        self.deadline = deadline
        self._is_aggregated = is_aggregated
        self._model = cp_sat.CpModelProto()
        self._variables = self._model.variables
        self._constraints = self._model.constraints
        self._limits: list[int] = []

    def flag(self) -> Linear:
        return self._variable(1)

    def integer(self, limit: int) -> Linear:
        """Return a new integer from 0 to `limit`."""
        if limit < _BASE:
            return self._variable(limit) if limit > 0 else ZERO
        number = weighted(self._digits(limit))
        self.require(limit - number)
        return number

    def extent(self, expression: Linear) -> tuple[int, int]:
        """Return the least and greatest value that the variables' limits allow an expression."""
        low = high = expression.constant
        for variable, factor in expression.terms.items():
            if factor > 0:
                high += factor * self._limits[variable]
            else:
                low += factor * self._limits[variable]
        return low, high

    def positive_part(self, expression: Linear) -> Linear:
        """Return an expression that equals max(0, expression)."""
        low, high = self.extent(expression)
        if low >= 0 or high <= 0:
            return expression if low >= 0 else ZERO
        unit = gcd(expression.constant, *expression.terms.values())
        part = self.integer(high // unit) * unit
        self.require(part - expression)
        self.require_any([[expression - part], [0 - part]])
        return part

    def indicator(self, amount: Linear) -> Linear:
        """Return a flag that must be set when `amount`, which is never negative, is above zero."""
        high = self.extent(amount)[1]
        if high <= 1 and len(amount.terms) <= 1:
            return amount
        flag = self.flag()
        self.require(flag * high - amount)
        return flag

    def require(self, slack: Linear, when: Linear = ONE) -> None:
        """Require `slack` >= 0 whenever the flag `when` is set."""
        self.deadline.seconds_left()
        low, high = self.extent(slack)
        if low >= 0 or not (when.terms or when.constant):
            return
        if high < 0:
            self._constraints.add().bool_or.literals.extend([~flag for flag in when.terms])
            return
        unit = gcd(*slack.terms.values())
        if unit > 1:
            slack = Linear(
                {each: factor // unit for each, factor in slack.terms.items()}, slack.constant // unit
            )
        if (high - low) // unit > _WIDEST_ROW and max(map(abs, slack.terms.values())) >= _BASE:
            self._require_by_digits(slack, when)
        else:
            self._add_row(slack, high // unit, when)

    def require_equal(self, left: Linear, right: Linear) -> None:
        difference = left - right
        low, high = self.extent(difference)
        if low <= 0 <= high and high - low <= _WIDEST_ROW:
            self._add_row(difference, 0, ONE)
        else:
            self.require(difference)
            self.require(0 - difference)

    def require_any(self, alternatives: Iterable[Sequence[Linear]], when: Linear = ONE) -> None:
        """Require that every slack of at least one alternative is >= 0 whenever the flag `when` is set."""
        possible = [each for each in alternatives if all(self.extent(slack)[1] >= 0 for slack in each)]
        if any(all(self.extent(slack)[0] >= 0 for slack in each) for each in possible):
            return
        flags = [when] if len(possible) == 1 else [self.flag() for _ in possible]
        self.require(total(flags) - when)
        for flag, slacks in zip(flags, possible, strict=True):
            for slack in slacks:
                self.require(slack, flag)

    def minimise(self, cost: Linear, hint: Sequence[int] = ()) -> Minimum:
        """Minimise `cost`, which must have no negative coefficient, until proved or until the deadline."""
        low, high = self.extent(cost)
        unit = gcd(*cost.terms.values()) or 1
        scaled = Linear({variable: factor // unit for variable, factor in cost.terms.items()})
        if (high - low) // unit <= _WIDEST_ROW:
            found = self._solve(scaled, hint)
        else:
            found = self._minimise_by_digits(scaled, hint)
        return found._replace(bound=low + unit * found.bound)

    def _variable(self, limit: int) -> Linear:
        self._variables.add().domain.extend((0, limit))
        self._limits.append(limit)
        return Linear({len(self._limits) - 1: 1})

    def _digits(self, limit: int) -> list[tuple[int, Linear]]:
        """Return enough (place value, new digit) pairs for any number up to `limit`, lowest first."""
        digits, place = [], 1
        while place <= limit:
            digits.append((place, self._variable(min(_BASE - 1, limit // place))))
            place *= _BASE
        return digits

    def _add_row(self, expression: Linear, most: int, when: Linear) -> None:
        constraint = self._constraints.add()
        if when.terms:
            constraint.enforcement_literal.extend(list(when.terms))
        row = constraint.linear
        row.vars.extend(list(expression.terms))
        row.coeffs.extend(list(expression.terms.values()))
        row.domain.extend((-expression.constant, most - expression.constant))

    def _require_by_digits(self, slack: Linear, when: Linear) -> None:
        """Require a slack that is too wide for one row, by splitting off its lowest digit.

        BASE x upper + lower >= 0 exactly when upper + floor(lower / BASE) >= 0.
        """
        quotients = {variable: (factor + _BASE // 2) // _BASE for variable, factor in slack.terms.items()}
        upper = Linear(
            {each: factor for each, factor in quotients.items() if factor}, slack.constant // _BASE
        )
        lower = slack - upper * _BASE
        low, high = self.extent(lower)
        carry = self._variable(high // _BASE - low // _BASE) + low // _BASE
        self._add_row(lower - carry * _BASE, _BASE - 1, ONE)
        self.require(upper + carry, when)

    def _minimise_by_digits(self, cost: Linear, hint: Sequence[int]) -> Minimum:
        """Minimise a cost that is too wide for CP-SAT, one digit at a time from the highest."""
        digits = self._digits(self.extent(cost)[1])
        self.require(weighted(digits) - cost)
        values, bound = None, 0
        for place, digit in reversed(digits):
            found = self._solve(digit, values or hint)
            values, bound = found.values or values, bound + place * found.bound
            if not found.proved or found.values is None:
                return Minimum(values, found.proved, bound)
            self.require(found.bound - digit)
        return Minimum(values, True, bound)

    def _solve(self, cost: Linear, hint: Sequence[int]) -> Minimum:
        proto = self._model
        proto.clear_objective()
        proto.clear_solution_hint()
        if cost.terms:
            proto.objective.vars.extend(list(cost.terms))
            proto.objective.coeffs.extend(list(cost.terms.values()))
        if hint:
            proto.solution_hint.vars.extend(range(len(hint)))
            proto.solution_hint.values.extend(hint)
        seconds = self.deadline.seconds_left() - len(self._constraints) * _LOAD_SECONDS_PER_ROW
        if seconds <= 0:
            raise OutOfTime
        solver = cp_sat.SolveWrapper()
        solver.set_parameters(_parameters(seconds, self._is_aggregated))
        response: cp_sat.CpSolverResponse = solver.solve(proto)  # type: ignore[no-untyped-call]
        status = response.status
        if status == _Status.MODEL_INVALID:
            raise AssertionError(f"CP-SAT refused the model: {cp_sat.CpSatHelper.validate_model(proto)}")
        values = list(response.solution) if status in (_Status.OPTIMAL, _Status.FEASIBLE) else None
        if status == _Status.OPTIMAL:
            return Minimum(values, True, cost.value(values or ()))
        return Minimum(values, status == _Status.INFEASIBLE, max(0, response.inner_objective_lower_bound))


def _parameters(seconds: float, is_aggregated: bool) -> cp_sat.SatParameters:
    parameters = cp_sat.SatParameters()
    parameters.max_time_in_seconds = seconds
    # One worker gives the same answer every time.
    parameters.num_workers = 1
    # CP-SAT's own handler aborts the process on Ctrl-C, and does not restore Python's.
    parameters.catch_sigint_signal = False
    # On a model that is aggregated already, these passes cost more than they save.
    parameters.cp_model_presolve = not is_aggregated
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.linearization_level = 2 if is_aggregated else 1
    return parameters
