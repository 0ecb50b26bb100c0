"""Where a checkpoint's files are, and how to tell whether they changed."""
