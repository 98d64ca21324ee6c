import pytest

from glmpy.solver import engine


@pytest.fixture(params=["square", "columns"])
def route(request, monkeypatch):
    """Force each route in turn, whatever the data's shape.

    "square" is "gram" for least squares and "rows" for other families; these never screen.
    """

    def forced(problem, *_):
        if request.param == "columns":
            return "columns"
        return "gram" if problem.family.least_squares else "rows"

    monkeypatch.setattr(engine, "cheapest_route", forced)
    return request.param
