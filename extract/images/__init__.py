"""From what a user names to pixels, and to the boxes given with them."""
