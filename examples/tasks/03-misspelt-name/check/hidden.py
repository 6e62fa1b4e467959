from greet import greet

assert greet(" Ada ") == "Hello, Ada!"
assert greet("Grace H") == "Hello, Grace H!"
