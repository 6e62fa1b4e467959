import unittest

from sums import total


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(total(3), 6)
