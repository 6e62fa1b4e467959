import unittest

from leap import is_leap


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(is_leap(2024), True)
        self.assertEqual(is_leap(2000), True)
