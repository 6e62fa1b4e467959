import unittest

from stats import mean


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(mean([]), 0)
