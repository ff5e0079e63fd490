"""The console, in a browser and over plain HTTP."""
