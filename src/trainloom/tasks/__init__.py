"""What a trained model does, for the command line, the server and Python alike."""
