"""The application of `empathflow rate serve`. No response reveals which run generated a reply."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.types import ASGIApp

from empathflow.pipeline.ratings.study import Study, Task
from empathflow.web.middleware import SecurityMiddleware
from empathflow.web.server import create_app_with_page

Score = Annotated[int, Field(ge=1, le=5, strict=True)]


class RaterRequest(BaseModel, extra="forbid"):
    rater: str = Field(max_length=80)


class RatingRequest(RaterRequest):
    ticket: str
    replace: bool = False


class ScoresRequest(RatingRequest):
    empathy: Score
    relevance: Score
    fluency: Score


class ChoiceRequest(RatingRequest):
    choice: Literal["first", "second", "tie"]


def create_rating_app(study: Study, api_key: str | None) -> ASGIApp:
    app = create_app_with_page("rate.html")

    # Each route's `name` determines its operationId in openapi.json.
    @app.post("/next", name="next_task")
    def get_next_task(request: RaterRequest) -> Task:
        return study.get_next_task(request.rater)

    @app.post("/scores", name="scores")
    def submit_scores(request: ScoresRequest) -> Task:
        study.save_scores(
            request.rater, request.ticket, request.empathy, request.relevance, request.fluency, replace=request.replace
        )
        return study.get_next_task(request.rater)

    @app.post("/choice", name="choice")
    def submit_choice(request: ChoiceRequest) -> Task:
        study.save_choice(request.rater, request.ticket, request.choice, replace=request.replace)
        return study.get_next_task(request.rater)

    return SecurityMiddleware(app, api_key)
