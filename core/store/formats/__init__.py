"""The file formats of shards."""

from shardmill.store.formats.array_record import ArrayRecord
from shardmill.store.formats.base import RecordFormat
from shardmill.store.formats.tfrecord import TFRecord

RECORD_FORMATS: dict[str, RecordFormat] = {each.name: each for each in (TFRecord(), ArrayRecord())}
