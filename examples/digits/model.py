"""The classifier to improve."""

from sklearn.tree import DecisionTreeClassifier


def build():
    return DecisionTreeClassifier(max_depth=6, random_state=0)
