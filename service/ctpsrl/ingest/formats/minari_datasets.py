"""Convert a Minari dataset to a table with one row for each step. This needs the extra `minari`."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import require_within
from ctpsrl.ingest.formats.file_list import Entry
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.validation_errors import malformed, needs_extra, shown

_METADATA = "metadata.json"
_METADATA_BYTES = 2**22
_HDF5 = "main_data.hdf5"
# An episode is held in memory, with a few Python objects for each of its values.
_EPISODE_BYTES = 2**24
_EPISODE_FILES = re.compile(r"main_data\.hdf5|\d+/(metadata\.json|part-\d+\.(arrow|parquet))")
_BATCH_EPISODES = 1000
_MINARI_SCHEMA = pa.schema(
    {
        "episode": pa.int64(),
        "observation": pa.string(),
        "action": pa.string(),
        "reward": pa.string(),
        "next_observation": pa.string(),
        "terminated": pa.bool_(),
        "truncated": pa.bool_(),
    }
)


def find(entries: Sequence[Entry]) -> Entry | None:
    """Return the dataset's metadata file if these files are a Minari dataset."""
    found = [
        entry
        for entry in entries
        if f"/{entry.name}".endswith(f"/{_METADATA}") and "minari_version" in _metadata(entry)
    ]
    if len(found) > 1:
        raise Invalid("unrelated_files", "These are several Minari datasets. Give them one by one.")
    return found[0] if found else None


def _metadata(entry: Entry) -> dict[str, Any]:
    with entry.path.open("rb") as file:
        try:
            return dict(json.loads(file.read(_METADATA_BYTES)))
        except (ValueError, TypeError, RecursionError):
            return {}


def to_parquet(metadata: Entry, entries: Sequence[Entry], workspace: Workspace) -> Path:
    """Write the steps to a Parquet file. The components of a label are joined with `|`."""
    data = _copy_without_environment(metadata, entries, workspace)
    table = workspace.new_path()
    try:
        from minari import MinariDataset

        if (data / _HDF5).exists():
            _check_hdf5(data / _HDF5, workspace)
        episodes = MinariDataset(data).iterate_episodes()
        with pq.ParquetWriter(table, _MINARI_SCHEMA) as writer:
            while batch := list(islice(episodes, _BATCH_EPISODES)):
                steps = [step for episode in batch for step in _steps(episode)]
                writer.write_table(pa.Table.from_pylist(steps, _MINARI_SCHEMA))
                workspace.require_room(table.stat().st_size)
    except ImportError:
        raise needs_extra("a Minari dataset", "minari") from None
    # Minari reports a damaged file with any of these, including failed assertions.
    except (ValueError, LookupError, TypeError, AssertionError, AttributeError, OSError) as error:
        reason = repr(error).replace(str(data), "data")
        raise malformed(f"Minari cannot read this dataset: {reason}") from None
    shutil.rmtree(data)
    return table


def _copy_without_environment(
    metadata: Entry, entries: Sequence[Entry], workspace: Workspace
) -> Path:
    """Copy the dataset without its environment, which Minari would otherwise import and run."""
    folder, prefix = workspace.new_path(), metadata.name.removesuffix(_METADATA)
    folder.mkdir()
    fields = {key: value for key, value in _metadata(metadata).items() if "env_spec" not in key}
    (folder / _METADATA).write_text(json.dumps(fields))
    for entry in entries:
        name = entry.name.removeprefix(prefix)
        if entry.name.startswith(prefix) and _EPISODE_FILES.fullmatch(name):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(entry.path, folder / name)
    return folder


def _check_hdf5(path: Path, workspace: Workspace) -> None:
    """Refuse links and huge arrays, since HDF5 can point at any local file and claim any size."""
    import h5py

    with h5py.File(path) as file:
        links: dict[str, object] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            item = file[name] if isinstance(link, h5py.HardLink) else None
            if isinstance(item, h5py.Group):
                continue
            if item is None or item.external or item.is_virtual:
                raise malformed(f"The dataset's {shown(name)} is a link, which is not followed.")
            workspace.use(item.nbytes)
            require_within("The size of an episode", item.nbytes, _EPISODE_BYTES, "Split it.")


def _steps(episode: Any) -> Iterator[dict[str, object]]:
    observations = _labels(episode.observations, "observations")
    for step, action in enumerate(_labels(episode.actions, "actions")):
        values = (
            episode.id,
            observations[step],
            action,
            # As text, a 32-bit 0.1 stays 0.1.
            str(episode.rewards[step]),
            observations[step + 1],
            bool(episode.terminations[step]),
            bool(episode.truncations[step]),
        )
        yield dict(zip(_MINARI_SCHEMA.names, values, strict=True))


def _labels(values: Any, what: str) -> list[str]:
    if isinstance(values, dict):
        values = tuple(values[key] for key in sorted(values))
    if isinstance(values, tuple):
        return ["|".join(parts) for parts in zip(*(_labels(v, what) for v in values), strict=True)]
    array = np.asarray(values)
    if array.dtype.kind == "f":
        raise Invalid(
            "continuous_space",
            f"The dataset's {what} are continuous, and a problem needs labels. "
            "Group them into bins, and import that as a table.",
        )
    return ["|".join(map(str, np.ravel(row))) for row in array]
