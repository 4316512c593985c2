"""A scripted filler, which knows how some lines should read and is wrong about the rest."""

from scripted import fenced

USELESS = fenced("def nothing(): pass")


def knowing(**right):
    """Each keyword is the start of the line above a hole, with `_` for a space."""

    def script(body):
        *_, above, begun = f"\n{body['input_prefix']}".split("\n")
        for start, fillings in right.items():
            if above.strip().startswith(start.replace("_", " ")) and not begun.strip():
                return [fillings] if isinstance(fillings, str) else fillings
        return [f"{body['seed'] % 5}", "(", "# a comment", ""]

    return script


def kinds(tree):
    return [node.action.partition(" ")[0] for node in tree.nodes[1:]]
