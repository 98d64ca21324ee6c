import pytest

from glmpy.solver import engine


@pytest.fixture(params=["square", "table", "columns"])
def route(request, monkeypatch):
    """Force each route in turn, whatever the data's shape.

    "square" is "gram" for least squares and "rows" for other families; these never screen.
    Nor does "table", which takes only families with one output whose rows are apart.
    """

    def forced(problem, *_):
        if request.param == "columns":
            return "columns"
        if request.param == "table" and problem.outputs == 1 and not problem.is_cox:
            return "table"
        return "gram" if problem.family.least_squares else "rows"

    monkeypatch.setattr(engine, "cheapest_route", forced)
    return request.param
