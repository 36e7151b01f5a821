"""Read logs from files into validated rows and counts, and export stored rows to files."""

from ctpsrl.ingest.importer.proposal import extend_problem, propose_problem
from ctpsrl.ingest.options import Field, Format, ReadOptions, parse_mapping
from ctpsrl.ingest.parser.read_log import LogPart, ParsedLog, read_log
from ctpsrl.ingest.previews import Preview, fields_of, preview
from ctpsrl.ingest.stored.export import StoredChunk, convert_ndjson, export_lines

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
