import unittest

from bookings import busy_hours, merged, overlap


class Bookings(unittest.TestCase):
    def test_overlap(self):
        self.assertTrue(overlap((9, 11), (10, 12)))
        self.assertFalse(overlap((9, 10), (10, 12)))

    def test_bookings_apart_stay_apart(self):
        self.assertEqual(merged([(14, 15), (9, 10)]), [(9, 10), (14, 15)])

    def test_overlapping_bookings_are_joined(self):
        self.assertEqual(merged([(9, 11), (10, 12), (12, 13)]), [(9, 13)])

    def test_a_booking_within_another(self):
        self.assertEqual(busy_hours([(9, 17), (12, 13)]), 8)
