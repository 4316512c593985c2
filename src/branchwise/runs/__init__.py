"""Find and read stored runs, and define what each job provides to the commands and reports."""
