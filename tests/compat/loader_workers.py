"""Runs one epoch with a loader worker. Prints the number of its batches, of its workers, and of those that end."""

import multiprocessing
from multiprocessing.connection import wait
from pathlib import Path

from tiny import Sign, sign_corpus

sign = Sign(sign_corpus(Path.cwd(), "gloss"))
epochs = sign.task.get_batch_iterator(sign.dataset, max_sentences=2, num_workers=1, data_buffer_size=1)
batches = epochs.next_epoch_itr()
next(batches)  # the buffer is now full, so the worker waits
workers = multiprocessing.active_children()
print(1 + len(list(batches)), len(workers), sum(bool(wait([worker.sentinel], 30)) for worker in workers))
