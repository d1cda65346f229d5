"""A table of a split's examples."""

import numpy as np
import pandas

from shardmill.reading.shards import SplitReader


def index_of(reader: SplitReader) -> pandas.DataFrame:
    own = reader.with_keys(()).batch(np.arange(len(reader)))
    return pandas.DataFrame({"_id": own["_id"]})
