"""The gloss-based systems, MMTLB and TwoStream-SLT (Chen et al. 2022), which recognise glosses on the way to text.

A *stream* reads one input in four blocks. A *head* turns a stream's output, or both streams' together, into states
from which CTC recognises glosses. Each head has a *translator*: a mapper and a text model.
"""
