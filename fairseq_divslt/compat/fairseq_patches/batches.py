"""Makes fairseq batch every example, and end the processes that load the batches."""

from collections.abc import Callable
from typing import Any

import numpy as np
from fairseq.data import data_utils, iterators

from fairseq_divslt.compat.patching import replaces


@replaces(data_utils, "batch_by_size")
def _keep_the_last_batch(original: Callable[..., Any], indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    """fairseq-fixed drops a last batch whose size is no multiple of --required-batch-size-multiple."""
    indices = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, dtype=np.int64)
    if not len(indices):
        return []
    batches = list(original(indices, *args, **kwargs))
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


@replaces(iterators.EpochBatchIterator, "__init__")
def _end_workers_with_their_epoch(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """A dataset that is batched anew each epoch gets new loader workers, and the old ones stay, with their memory."""
    original(self, *args, **kwargs)
    if not getattr(self.dataset, "can_reuse_epoch_itr_across_epochs", True):
        self.persistent_workers = False
