"""Defaults for parsing and walks. Imports nothing, so that `--help` can show them."""

PARSER = "en_core_web_lg"
NO_PARSER = "none"
WALKS = 32
WALK_LENGTH = 3
MOST_WALKS = 1000
LONGEST_WALK = 100
