import unittest

import cart
import shop


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(shop.price(2, 3), 6)
        self.assertEqual(cart.cost([]), 0)
