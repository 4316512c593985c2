import unittest

from orders import counts, unique


class Orders(unittest.TestCase):
    def test_unique_keeps_the_first_order(self):
        self.assertEqual(unique([30, 1, 30, 2, 1]), [30, 1, 2])
        self.assertEqual(unique([]), [])

    def test_counts(self):
        self.assertEqual(dict(counts([30, 1, 30])), {30: 2, 1: 1})
        self.assertEqual(dict(counts([])), {})
