"""Names that `--help` shows, and so that must be known without loading anything."""

PARSER = "en_core_web_lg"
NO_PARSER = NO_VECTORS = "none"
GEOMETRIC = "geometric"  # in place of a relation run
BUILTIN = "builtin"  # the relation run that comes with the package
