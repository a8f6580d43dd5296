"""The race: its shapes, how each is run, and the pages that its results become."""
