import unittest

from greet import greet


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(greet(" Ada "), "Hello, Ada!")
