def unique(ids):
    """The ids without repeats, in the order in which they first appear."""
    result = []
    for item in ids:
        if item not in result:
            result.append(item)
    return result


def counts(ids):
    """How often each id occurs."""
    return {item: ids.count(item) for item in unique(ids)}
