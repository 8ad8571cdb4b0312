"""Chooses the best policy and confirms `stop_return`. It asks for episodes, and does not know who plays them."""
