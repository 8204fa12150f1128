"""The file for `simuleval --agent`, which runs it under another module name. Keep it to these lines."""

from simuleval.utils import entrypoint

from fairseq_divslt.simul.agent import ChunkAgent


@entrypoint
class Agent(ChunkAgent):
    """The agent that SimulEval finds in this file."""
