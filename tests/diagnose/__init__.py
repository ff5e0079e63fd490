"""`echoless diagnose` on planted loops and on healthy traffic."""
