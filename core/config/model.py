"""The config's keys. docs/config.md says what each means."""

import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from shardmill.basics.errors import suggest
from shardmill.config.values import (
    Count,
    Distinct,
    Finite,
    Interval,
    Label,
    Location,
    Name,
    NonNegativeSteps,
    OneOrMore,
    PositiveSteps,
    Seed,
    Size,
    Steps,
    WindowSize,
)
from shardmill.store.formats import RECORD_FORMATS

_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")


class KeyMistake(ValueError):
    """A mistake at one key of the mapping that is being checked."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(pydantic.BaseModel):
    """A mapping with known keys. A key left empty has its default."""

    model_config = pydantic.ConfigDict(frozen=True, serialize_by_alias=True)

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        """The mapping that a shorter way of writing this section stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        value = cls._longhand({} if value is None else value)
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(value, dict):
            raise ValueError(f"expected a mapping with keys from: {', '.join(keys)}")
        for key in value:
            if key not in keys:
                raise KeyMistake(key, f"unknown key. {suggest(key, keys)}")
        return {key: item for key, item in value.items() if item is not None}

    def _exclude(self, key: str, *others: str) -> None:
        for other in others:
            if getattr(self, key) is not None and getattr(self, other) is not None:
                raise KeyMistake(other, f"cannot go together with `{key}`; remove one of them")


def _mapping_or_list(value: object) -> str:
    return "<mapping>" if isinstance(value, dict | Section) else "<list>"


def _plain_names(names: dict[str, Any] | None) -> dict[str, Any] | None:
    """Names of splits and parts go into file names and keys."""
    if names == {}:
        raise ValueError("is empty; name at least one, or leave the key out")
    for name in names or ():
        if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name):
            raise KeyMistake(
                name, "a name is at most 64 letters, digits and `_.-`, a letter or digit first"
            )
    return names


class Between(Section):
    start: Label | None = Field(None, alias="from")
    stop: Label | None = Field(None, alias="to")


Selection = Annotated[
    Annotated[Between, Tag("<mapping>")] | Annotated[Distinct[Label], Tag("<list>")],
    Discriminator(_mapping_or_list),
]


class Source(Section):
    path: OneOrMore[Location] | None = None  # None where every split names its own files
    variables: Distinct[Name] | None = None
    select: dict[Name, Selection] = {}
    sample_dim: Name | None = None
    series_dims: Distinct[Name] | None = None
    step: Interval | None = None
    duplicates: Literal["fail", "first", "last"] = "fail"
    group: Name | None = None
    trajectories: bool = False
    prepare: str | None = None
    storage_options: dict[str, Any] = Field({}, exclude=True, repr=False)

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("series_dims") == []:
            return {**value, "series_dims": None}
        return value

    @field_validator("prepare")
    @classmethod
    def _names_a_function(cls, value: str) -> str:
        if not re.fullmatch(r"[\w.]+:[\w.]+", value):
            raise ValueError(f"expected module:function, not {value!r}")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.trajectories and self.series_dims:
            raise KeyMistake(
                "series_dims", "cannot go together with `trajectories`, where each is one series"
            )
        return self


class OffsetRange(Section):
    start: Steps = Field(alias="from")
    stop: Steps = Field(alias="to")
    stride: PositiveSteps = 1


class Part(Section):
    offsets: Annotated[
        Annotated[OffsetRange, Tag("<mapping>")] | Annotated[Distinct[Steps], Tag("<list>")],
        Discriminator(_mapping_or_list),
    ]
    variables: Distinct[Name] | None = None


class Window(Section):
    size: WindowSize | None = None
    shift: PositiveSteps | None = None
    stride: PositiveSteps | None = None
    offset: NonNegativeSteps | None = None
    at: Distinct[Label] | None = None
    parts: dict[Name, Part] | None = None

    _check_names = field_validator("parts")(_plain_names)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exclude("parts", "size", "stride")
        self._exclude("at", "shift", "offset")
        if self.size == "all" and self.at:
            raise KeyMistake("at", "cannot go together with `size: all`; remove one of them")
        return self

    def updated(self, other: "Window") -> "Window":
        """This window with the keys that `other` gives, less those that they replace."""
        given = {key: value for key, value in other if value is not None}
        changes: dict[str, Any] = {}
        for key, rivals in (("parts", ("size", "stride")), ("at", ("shift", "offset"))):
            if key in given:
                changes |= dict.fromkeys(rivals)
            elif given.keys() & rivals:
                changes[key] = None
        if other.size == "all":
            changes["at"] = None
        return self.model_copy(update=changes | given)


class Shuffle(Section):
    seed: Seed = 0

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        return {} if str(value).lower() in _YES else value


ShuffleChoice = Annotated[
    Annotated[Shuffle, Tag("<on>")]
    | Annotated[Literal[False], pydantic.BeforeValidator(lambda _: False), Tag("<off>")],
    Discriminator(lambda value: "<off>" if str(value).lower() in _NO else "<on>"),
]


class Range(Between):
    series: dict[Name, Selection] = {}


class Split(Range):
    path: OneOrMore[Location] | None = None
    ranges: OneOrMore[Range] | None = None
    window: Window | None = None
    shuffle: ShuffleChoice | None = None

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        return {"ranges": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ranges and (self.start is not None or self.stop is not None):
            raise KeyMistake("ranges", "cannot go together with `from` and `to`")
        return self

    def all_ranges(self) -> list[Range]:
        return [
            each.model_copy(update={"series": self.series | each.series})
            for each in self.ranges or [self]
        ]


class Missing(Section):
    """At most one key is set. None set means `keep`."""

    fail: Literal[True] | None = None
    drop: Distinct[Name] | None = None
    fill: Finite | Literal["mean"] | None = None

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {**value, "drop": "*"} if value.get("drop") is True else value
        words = {"keep": {}, "fail": {"fail": True}, "drop": {"drop": "*"}}
        if str(value) not in words:
            raise ValueError(
                f"{value!r} is none of keep, fail, drop, {{drop: [KEYS]}} and {{fill: 0 or mean}}"
            )
        return words[value]

    @field_validator("fill", mode="wrap")
    @classmethod
    def _number_or_mean(cls, value: Any, check: Any) -> Any:
        try:
            return check(value)
        except pydantic.ValidationError:
            raise ValueError(f"expected a finite number or `mean`, not {value!r}") from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exclude("fail", "drop", "fill")
        self._exclude("drop", "fill")
        return self


class Patches(Section):
    size: dict[Name, Count]
    shift: dict[Name, Count] = {}
    edge: Literal["drop", "pad", "align"] = "drop"
    wrap: Annotated[
        list[Name], pydantic.BeforeValidator(lambda x: x if isinstance(x, list) else [x])
    ] = []

    @field_validator("size", "shift", mode="before")
    @classmethod
    def _by_dimension(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError("give a number for each dimension, as in {lat: 64, lon: 64}")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.size:
            raise KeyMistake("size", "is empty; name a dimension, or leave `patches` out")
        for key in ("shift", "wrap"):
            for dim in getattr(self, key):
                if dim not in self.size:
                    raise KeyMistake(key, f"{dim!r} has no size. {suggest(dim, self.size)}")
        return self


class Statistics(Section):
    split: Name | None = None
    per: list[Name] | None = None
    weights: Literal["latitude"] | None = None
    lag: PositiveSteps | None = None
    differences: Annotated[Count, Field(le=2)] | None = None
    period: dict[Name, OneOrMore[Annotated[Finite, Field(ge=0)]]] | None = None
    dataset: Location | None = Field(None, alias="from")

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("per"), str):
            return {**value, "per": [value["per"]]}
        return {} if str(value).lower() in _YES else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("split", "per", "weights", "lag", "differences", "period"):
            if self.dataset and getattr(self, key) is not None:
                raise KeyMistake(
                    key, "cannot go together with `from`, whose dataset has settled it"
                )
        return self


def _known_format(name: object) -> object:
    if name not in list(RECORD_FORMATS):
        raise ValueError(f"should be {' or '.join(map(repr, RECORD_FORMATS))}, not {name!r:.80}")
    return name


FormatName = Annotated[
    str,
    pydantic.BeforeValidator(_known_format),
    pydantic.WithJsonSchema({"enum": list(RECORD_FORMATS), "type": "string"}),
]


class Output(Section):
    path: Location
    format: FormatName = "tfrecord"
    compression: Literal["zstd"] | None = None
    layout: Literal["windows", "frames"] | None = None  # None is `windows`, if that is sane
    shards: Count | None = None
    shard_size: Size | None = None
    max_record_size: Size = 256_000_000
    keep: Count | None = None

    @field_validator("max_record_size")
    @classmethod
    def _can_be_a_record(cls, size: int) -> int:
        if not 2000 <= size < 2**31:  # a larger protobuf does not parse
            raise ValueError("must be at least 2kB, and below 2GiB")
        return size

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._exclude("shards", "shard_size")
        return self


class Execution(Section):
    block_size: Size = 100_000_000
    device: Literal["auto", "cpu", "gpu"] = "auto"
    accelerator: str | None = None
    transport: Literal["auto", "inline", "staged"] = "auto"
    threads: Annotated[Count, Field(le=1024)] | None = None


class Config(Section):
    """A checked config. Make one with `shardmill.load_config`."""

    source: Source
    window: Window
    splits: dict[Name, Split] = {"train": Split()}
    missing: Missing = Missing()
    patches: Patches | None = None
    statistics: Statistics | None = None
    preprocess: str | None = None
    imports: list[Annotated[str, Field(pattern=r"^[\w.]+$")]] = []
    shuffle: ShuffleChoice = Shuffle()
    output: Output
    execution: Execution = Execution()
    beam: dict[str, Any] = Field({}, repr=False)

    _check_names = field_validator("splits")(_plain_names)

    @classmethod
    def _longhand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = dict(value)
        if value.get("source") is None and isinstance(value.get("splits"), dict):
            value["source"] = {}
        if str(value.get("statistics")).lower() in _NO:
            del value["statistics"]
        if isinstance(value.get("imports"), str):
            value["imports"] = [value["imports"]]
        if isinstance(ops := value.get("preprocess"), list) and all(
            isinstance(x, str) for x in ops
        ):
            value["preprocess"] = " | ".join(ops)
        return value

    @model_validator(mode="after")
    def _every_window_has_steps(self) -> Self:
        for name in self.splits:
            window = self.window_of(name)
            if window.size is None and window.parts is None:
                raise KeyMistake("window.size", "is required, unless the window has `parts`")
        return self

    @model_validator(mode="after")
    def _every_split_has_files(self) -> Self:
        if not self.source.path and not all(split.path for split in self.splits.values()):
            raise KeyMistake("source.path", "is required; add it")
        return self

    def window_of(self, split: str) -> Window:
        return self.window.updated(self.splits[split].window or Window())

    def shuffle_of(self, split: str) -> Shuffle | Literal[False]:
        own = self.splits[split].shuffle
        return self.shuffle if own is None else own

    def stored(self) -> dict[str, Any]:
        """The keys that decide a dataset's content, as JSON. It holds no credentials."""
        return self.model_dump(mode="json", exclude={"execution", "beam"}, exclude_none=True)
