"""The workflow of `opdsl run`: eval, emit, build, execute and verify."""
