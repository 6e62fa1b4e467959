import unittest

from times import seconds


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(seconds("5m"), 300)
        self.assertEqual(seconds("1h30m"), 5400)
