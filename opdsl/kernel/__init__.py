"""The kernel compiler: tensor IR, loop IR, schedule, tile IR, passes and printer."""
