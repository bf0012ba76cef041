"""Where a job's units are done."""
