"""`import`: other tools' feature files into a store, a row at a time. One process keeps a disk busy."""
