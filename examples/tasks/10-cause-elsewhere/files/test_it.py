import unittest

import report


class Test(unittest.TestCase):
    def test_it(self):
        self.assertEqual(report.distinct("The cat saw the dog."), 4)
