import unittest

from orders import counts, distinct


class Orders(unittest.TestCase):
    def test_distinct(self):
        self.assertEqual(distinct([64, 3, 64, 17, 3]), [3, 17, 64])
        self.assertEqual(distinct([]), [])

    def test_counts(self):
        self.assertEqual(dict(counts([30, 1, 30])), {30: 2, 1: 1})
        self.assertEqual(dict(counts([])), {})
