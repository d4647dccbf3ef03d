"""Why a result is wrong."""
