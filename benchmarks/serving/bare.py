"""A FastAPI route that only echoes a decision's JSON, as a reference for the service's speed."""

from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class DecisionRequest(BaseModel):
    episode: str
    step: int
    observation: str


class Decision(DecisionRequest):
    action: str
    action_index: int
    replayed: bool


@app.post("/v1/problems/{problem}/agents/{agent}/decisions")
async def decide(problem: str, agent: str, body: DecisionRequest) -> Decision:
    return Decision(**vars(body), action="0", action_index=0, replayed=False)
