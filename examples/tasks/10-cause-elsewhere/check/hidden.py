import report

assert report.distinct("The cat saw the dog.") == 4
assert report.words.split("Hi, YOU!") == ["hi", "you"]
