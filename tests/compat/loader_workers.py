"""Runs one epoch with a loader worker. It is a module apart, so that another process can import it."""

import multiprocessing
from multiprocessing.connection import wait

from tiny import Sign, sign_corpus


def count_loader_workers(folder):
    """Return the number of batches in an epoch, of its loader workers, and of those that then end."""
    multiprocessing.set_start_method("fork", force=True)
    sign = Sign(sign_corpus(folder, "gloss"))
    epochs = sign.task.get_batch_iterator(sign.dataset, max_sentences=2, num_workers=1, data_buffer_size=1)
    batches = epochs.next_epoch_itr()
    next(batches)  # the buffer is now full, so the worker waits
    workers = multiprocessing.active_children()
    count = 1 + len(list(batches))
    return count, len(workers), sum(bool(wait([worker.sentinel], 30)) for worker in workers)
