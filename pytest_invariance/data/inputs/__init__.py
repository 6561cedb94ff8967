"""What each type of input is: how it is stored, handed to a model and shown."""
