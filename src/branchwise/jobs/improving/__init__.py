"""A repository and a metric in, a measurably better branch out."""
