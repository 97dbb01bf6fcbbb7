"""Makes a program from the installed Transformers. docs/recording.md says how."""
