"""How each outside agent is started, and how what it prints is read. One file each."""
