"""Tree of Thoughts: a model proposes and judges. Set BRANCHWISE_MODEL for another model."""

from branchwise import MCTS, Budget, Model, search

model = Model()
propose = model.proposer("Write a slogan for a bakery that opens at dawn, or improve one.", count=2)
evaluate = model.evaluator("Score this bakery slogan from 0 to 1: is it short, vivid and true?")
result = search(None, propose, evaluate, policy=MCTS(), budget=Budget(nodes=6, tokens=8000))
print(result)
