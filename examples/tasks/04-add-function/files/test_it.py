import unittest

import maths


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(maths.clamp(12, 0, 10), 10)
