"""Runs fairseq-train as it starts itself on a machine with two GPUs, but on the CPU. Each argument is a command line.

The workers are forked from a server that has imported fairseq, to save its start-up. Like spawned ones, they have not
imported our package, get their options by pickle, and would start their data loaders in the same way.
"""

import functools
import multiprocessing
import shlex
import sys

import torch
from fairseq.models import distributed_fairseq_model
from fairseq_cli.train import cli_main

_PARALLEL = distributed_fairseq_model.DistributedDataParallel
distributed_fairseq_model.DistributedDataParallel = lambda device_ids, output_device, **more: _PARALLEL(**more)
torch.cuda.device_count = lambda: 2

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["fairseq", "torch._dynamo", "transformers.models.bert.modeling_bert"])
    torch.multiprocessing.spawn = functools.partial(torch.multiprocessing.start_processes, start_method="forkserver")
    for line in sys.argv[1:]:
        sys.argv[1:] = shlex.split(line)
        cli_main()
