"""What an operator can see and do. Operations return data, for the command line and the console alike."""
