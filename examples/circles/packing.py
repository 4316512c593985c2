def pack():
    """26 circles in the unit square, as (x, y, radius). They must not overlap or stick out."""
    circles = []
    for index in range(26):
        row, column = divmod(index, 6)
        x = (column + 0.5) / 6
        y = (row + 0.5) / 6
        radius = 0.05
        circles.append((x, y, radius))
    return circles
