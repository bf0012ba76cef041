"""Every command and public Python call, on a small input and on one ten times larger, beside a baseline."""
