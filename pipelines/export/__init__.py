"""`export`: its plan on the driver, and its job on the workers."""
