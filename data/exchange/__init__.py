"""Other tools' feature formats: a module for each, with its writer and its reader."""
