"""Read the times that the common benchmark tools print, as text or as JSON."""
