"""Run folders, stored runs, and what every job offers the commands and the reports."""
