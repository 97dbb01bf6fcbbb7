"""Public training programs under `dryfit run`, each at its own releases. See docs/programs.md."""
