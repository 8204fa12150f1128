"""Text models that were trained with fairseq."""
