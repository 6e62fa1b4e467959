import unittest

from versions import latest


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(latest(["1.9", "1.10"]), "1.10")
