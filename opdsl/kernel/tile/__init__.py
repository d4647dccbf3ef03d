"""The tile IR, with its text form, verifier, interpreter and passes."""
