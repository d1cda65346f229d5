"""What every format of source files offers: a file's parts, and the variables of each."""

import abc
import dataclasses
import functools
import hashlib
import pickle
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xarray

from shardmill.remote.ranged import RangedFile
from shardmill.sources.formats.chunk_lists import ChunkLists, Spans
from shardmill.sources.formats.hdf5_origins import is_by_netcdf
from shardmill.sources.formats.hdf5_reading import ARRAY
from shardmill.sources.formats.written import Written
from shardmill.sources.stamps import UNKNOWN, ChunkStamps

if TYPE_CHECKING:
    from shardmill.config.model import Dims, Source
    from shardmill.sources.files import Files

# Numbers stay as they are stored, for `decoding.py`. So do dates, for `calendars.py`.
AS_STORED: dict[str, Any] = {
    "chunks": None,
    "cache": False,
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A file or a folder that no format has taken yet."""

    path: str  # as the config has it
    fs: Any
    name: str  # within `fs`
    group: str | None
    marker: str | None = None  # of a folder: the first of any format's `markers` that it has
    head: bytes = b""  # a file's first bytes
    remote: RangedFile | None = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)  # for fsspec
    dims: "Dims | None" = None  # the config's
    # By path. A format with snapshots reads the one that is here, or enters the newest.
    snapshots: dict[str, str] = dataclasses.field(default_factory=dict)
    chunk_lists: ChunkLists = dataclasses.field(default_factory=ChunkLists, repr=False)
    spans: Spans = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def is_by_netcdf(self) -> bool:
        """Of an HDF5 file."""
        return is_by_netcdf(self.head, self.content())

    def content(self) -> Any:
        """What a library opens: a local file's name, or else an open file, at its start."""
        if self.remote is not None:
            self.remote.seek(0)
        return self.remote or self.name


@dataclasses.dataclass(frozen=True)
class Parts:
    """A file's trajectories, and the groups that are none. A label follows the file's name."""

    by_label: dict[str, str]
    skipped: list[str] = dataclasses.field(default_factory=list)


def natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda run: run[0].zfill(24), text)


class SourceFormat(abc.ABC):
    """An open file. A part is a group or a record in it, and "" is the file itself."""

    title: ClassVar[str] = ""  # in the list of known formats
    endings: ClassVar[tuple[str, ...]] = ()  # by which `init` finds such files in a folder
    markers: ClassVar[tuple[str, ...]] = ()  # any of these files makes a folder one of its own
    has_default_fill = False  # NetCDF's, in what was never written
    names_dims = True
    is_thread_safe = False
    may_lack_chunks = False
    points_to_files = False  # so that, like a folder, it has `stamps` for each chunk
    _parts_kept = 32

    def __init__(self) -> None:
        self.dataset = functools.lru_cache(self._parts_kept)(self.open_part)

    @classmethod
    @abc.abstractmethod
    def open_if_own(cls, file: Candidate) -> "SourceFormat | None":
        """None if the file is of another format."""

    @classmethod
    def files_in(cls, files: "Files", path: str) -> list[str]:
        """If a path only holds the source's files, as a zip may: their paths."""
        return []

    @classmethod
    def proposal(
        cls, files: "Files", paths: list[str], config: "Source"
    ) -> dict[str, tuple[Any, str]]:
        """For `init`: keys of `source` that such files need, each with its value and the reason."""
        return {}

    @abc.abstractmethod
    def open_part(self, part: str) -> xarray.Dataset:
        """Its variables: lazy, and as they are stored, with their CF attributes."""

    def parts(self) -> Parts:
        return Parts({"": ""})

    def read_into(self, part: str, name: Hashable, key: tuple[Any, ...], out: np.ndarray) -> bool:
        """Fills `out` with a variable's stored values, if it has a faster way than xarray's."""
        return False

    def form(self, part: str) -> Hashable:
        """The same only for parts that differ in nothing but values."""
        dataset = self.dataset(part)
        variables = [
            (name, x.dims, x.shape, x.dtype, x.attrs, x.encoding | {"source": None, ARRAY: None})
            for name, x in dataset.variables.items()
        ]
        facts = pickle.dumps((variables, list(dataset.coords), dataset.attrs))
        return hashlib.sha256(facts).hexdigest()

    def read(self, part: str, name: Hashable, key: tuple[slice, ...]) -> np.ndarray:
        """A few values, as they are stored. `key` has a slice for each axis, or is empty."""
        return self.dataset(part).variables[name].to_base_variable()[key].values

    def stands_alone(self) -> bool:
        """Whether its stamp vouches for all that it gives, so that a description may serve."""
        return False

    def written(self, part: str, dataset: xarray.Dataset, dim: str | None) -> Written:
        """If it `may_lack_chunks`: which steps it holds of some of a part's variables."""
        return Written()

    def stamps(self, part: str, names: list[Hashable]) -> list[ChunkStamps]:
        """Of these variables' files, if it is a folder or `points_to_files`."""
        return [ChunkStamps(UNKNOWN, (), {}) for _ in names]

    def close(self) -> None:  # noqa: B027  (not every format holds a file open)
        pass
