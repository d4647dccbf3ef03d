"""What an editor asks of a spec that is being typed, and the language server that answers."""
