"""Files to validated lines to counts, and stored lines back to files."""

from ctpsrl.logs.export import StoredChunk, convert_ndjson, export_lines
from ctpsrl.logs.options import Field, Format, ReadOptions, parse_mapping
from ctpsrl.logs.previews import Preview, fields_of, preview
from ctpsrl.logs.proposal import extend_problem, propose_problem
from ctpsrl.logs.reading import LogPart, ParsedLog, read_log

__all__ = [
    "Field",
    "Format",
    "LogPart",
    "ParsedLog",
    "Preview",
    "ReadOptions",
    "StoredChunk",
    "convert_ndjson",
    "export_lines",
    "extend_problem",
    "fields_of",
    "parse_mapping",
    "preview",
    "propose_problem",
    "read_log",
]
