"""Sources know what has arrived, and when. Each gives a stream its units one at a time."""
