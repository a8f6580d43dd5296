"""The brokers of the race: how each is installed, configured, started and stopped."""
