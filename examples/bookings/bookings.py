"""Bookings of one room. Each is a pair of hours: when it starts, and when it ends."""


def overlap(one, other):
    """Whether two bookings clash. One may start at the hour at which the other ends."""
    return one[0] < other[1] and other[0] < one[1]


def merged(bookings):
    """The same hours, with bookings that touch or overlap joined into one."""
    result = []
    for start, end in sorted(bookings):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], end)
        else:
            result.append((start, end))
    return result


def busy_hours(bookings):
    """For how many hours the room is taken."""
    return sum(end - start for start, end in merged(bookings))
