"""The ways to train. Each recipe is a function from a `TrainingSet` to a fitted part.

Those that train networks import Lightning, which is slow, so this file imports none.
"""
