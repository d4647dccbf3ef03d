def constants(kernel, context):
    return []


def declarations(routine, number, context):
    return []


def needs_of(kernel, context):
    return []


def tiling(routine, number, context):
    return []


def pricing(routine, context):
    return []
