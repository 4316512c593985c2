"""The cheapest way through a maze in which mud (~) costs five steps."""

from branchwise import AStar, search

MAZE = [
    "S.~~~...",
    ".#~##.#.",
    ".#....#.",
    ".####.#.",
    "..~~~.#G",
]
COST = {"S": 1, "G": 1, ".": 1, "~": 5}
GOAL = (4, 7)


def moves(node):
    row, column = node.state
    near = [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]
    return [(r, c) for r, c in near if 0 <= r < 5 and 0 <= c < 8 and MAZE[r][c] != "#"]


def distance(node):
    """Never more than the true cost, so A* finds the cheapest path."""
    row, column = node.state
    return abs(row - GOAL[0]) + abs(column - GOAL[1])


def cost(parent, child):
    row, column = child.state
    return COST[MAZE[row][column]]


if __name__ == "__main__":
    result = search((0, 0), moves, distance, policy=AStar(cost), goal=0, maximize=False)
    print("Cost:", result.best.cost)
    print("Path:", *(tuple(node.state) for node in result.best.path()))
