"""Many policies and settings on one test set, scored and plotted."""
