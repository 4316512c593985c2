def distinct(ids):
    """The different ids, from the lowest to the highest."""
    seen = []
    for item in ids:
        if item not in seen:
            seen.append(item)
    return sorted(seen)


def counts(ids):
    """How often each id occurs."""
    return {item: ids.count(item) for item in ids}
