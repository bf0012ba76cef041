"""What each kind of folder says of itself, and the rules that all kinds share."""
