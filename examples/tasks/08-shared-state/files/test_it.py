import unittest

from basket import Basket


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(Basket().add("a"), ["a"])
        self.assertEqual(Basket().add("b"), ["b"])
