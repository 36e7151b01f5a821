"""The options of each call, declared once. Over HTTP they are its query parameters.

A field's alias is its name over HTTP.
"""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from ctpsrl.domain.fields import LARGEST_ID, Body, Gamma, HeaderLine, Name, OptionText, Text
from ctpsrl_client.fields import IfExists

Step = Annotated[int, Field(ge=0, description="The step of the episode, counted from 0.")]
Observations = Annotated[
    list[str] | None,
    Field(alias="observation", description="Only these observations or segments. Default: all."),
]
GroupBy = Annotated[
    list[str] | None, Field(description="Features to group by, instead of learned segments.")
]
Sheet = Annotated[OptionText | None, Field(description="The sheet to read from a workbook.")]
HeaderAt = Annotated[
    HeaderLine | None,
    Field(description="The number of the line that names the columns, or 0 if none does."),
]
Charset = Annotated[
    OptionText | None,
    Field(description="The text encoding. Default: the one in `Content-Type`, or detected."),
]


class Query(Body):
    model_config = ConfigDict(frozen=True, validate_by_name=True)


class DatasetsQuery(Query):
    datasets: list[Name] | None = Field(
        None, alias="dataset", description="Use only these datasets. Default: all."
    )


class Selection(DatasetsQuery):
    """The options that determine which bounds an analysis uses."""

    confidence: float = Field(
        0.95,
        ge=0,
        lt=1,
        description="The probability that all bounds hold together. 0 ignores sampling error.",
    )
    gamma: Gamma | None = Field(
        None, description="A limit on hidden bias to apply to every confounded dataset."
    )


class BoundsQuery(Selection):
    observations: Observations = None
    version: Annotated[int, Field(ge=1, le=LARGEST_ID)] | None = Field(
        None, description="A stored version of the bounds, as the decision log names it."
    )


class ReportQuery(Selection):
    observations: Observations = None
    step: Step = 0
    by: GroupBy = None


class ComparisonQuery(Selection):
    observations: Observations = None
    by: GroupBy = None
    sequential: bool = Field(
        False, description="Give an interval that stays valid when you look repeatedly."
    )
    metric: Text | None = Field(None, description="A metric to compare by. Default: the reward.")


class SegmentsQuery(DatasetsQuery):
    by: GroupBy = None


class AgentPolicyQuery(Query):
    observations: Observations = None
    step: Step = 0
    baseline: Text | None = Field(
        None, description="The baseline action to assume, for an agent with `uses_baseline`."
    )
    draws: Annotated[int, Field(ge=1, le=LARGEST_ID)] | None = Field(
        None, description="The number of posterior draws. Default: 200, or fewer if they are slow."
    )


class ForecastQuery(Query):
    traffic: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The share of episodes that the agent decides. Default: its `traffic`."
    )
    per_day: Annotated[float, Field(ge=0.01, le=1e10)] | None = Field(
        None, description="The episodes a day in both arms together. Default: the recent rate."
    )
    baseline: Text | None = Field(
        None, description="The action that the baseline always takes. Default: as served today."
    )
    baseline_dataset: Name | None = Field(
        None, description="Instead of `baseline`, the dataset that the baseline policy logged."
    )


class DecisionLogQuery(Query):
    episode: Text | None = Field(None, description="Only the decisions of this episode.")
    arm: Literal["agent", "baseline"] | None = Field(None, description="Only those of this arm.")
    order: Literal["oldest", "newest"] = Field("oldest", description="Which decisions come first.")


class UploadsQuery(Query):
    dataset: Name | None = Field(None, description="Only the uploads to this dataset.")


class UploadQuery(Query):
    dataset: Name | None = Field(
        None, description="The dataset to add the rows to. Default: the log's `dataset` column."
    )
    mapping: list[str] | None = Field(
        None, alias="map", description="The columns that hold a field: `FIELD:COLUMN[,COLUMN...]`."
    )
    last_row: Literal["terminated"] | None = Field(
        None, description="Treat every episode as having ended at its last row."
    )
    empty_labels: Literal["refuse", "skip"] = Field(
        "refuse", description="What to do about a row with no observation or action."
    )
    missing_reward: Annotated[float, Field(allow_inf_nan=False)] | None = Field(
        None, description="The value of an empty reward. Default: it is unknown."
    )
    sheet: Sheet = None
    header_line: HeaderAt = None
    charset: Charset = None
    if_exists: IfExists | None = Field(
        None,
        description="`append` if all rows are new, `merge` if rows that equal stored ones are the "
        "same rows, or `replace` to replace all the dataset's rows. Default: recognise the rows "
        "that are already stored, and refuse the log if that cannot be told.",
    )
    file: OptionText | None = Field(None, description="The name to list the upload under.")
    dry_run: bool = Field(False, description="Check and summarise the log, but store nothing.")


class _CasesQuery(Query):
    mapping: list[str] | None = Field(
        None,
        alias="map",
        description="The columns of the `observation`, or of the `unit` if the policy draws lots "
        "by it: `FIELD:COLUMN[,COLUMN...]`. Default: those that it had in the logs.",
    )


class AssignmentQuery(_CasesQuery):
    sheet: Sheet = None
    header_line: HeaderAt = None
    charset: Charset = None
    file: OptionText | None = Field(None, description="The file's name, which may tell its format.")
    keep_columns: bool = Field(True, description="Return the cases' own columns too, in a file.")


class SqlQuery(_CasesQuery):
    dialect: Literal["standard", "spark"] = Field(
        "standard", description="`standard` runs on DuckDB, SQLite and PostgreSQL."
    )
    values: bool = Field(False, description="Also give an expression for each action's value.")
