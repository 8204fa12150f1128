{"source_type": "text", "target_type": "text"}
