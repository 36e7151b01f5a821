"""The yardstick: a FastAPI route that takes and gives a decision's JSON, and does nothing else."""

from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class Question(BaseModel):
    episode: str
    step: int
    observation: str


class Answer(Question):
    action: str
    action_index: int
    replayed: bool


@app.post("/v1/problems/{problem}/agents/{agent}/decisions")
async def decide(problem: str, agent: str, body: Question) -> Answer:
    return Answer(**vars(body), action="0", action_index=0, replayed=False)
