"""The real training frameworks, as the oracle of how dryfit reads their jobs."""
