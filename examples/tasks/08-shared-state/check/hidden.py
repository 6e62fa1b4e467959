from basket import Basket

assert Basket().add("a") == ["a"]
assert Basket().add("b") == ["b"]
assert (basket := Basket()).add("c") == ["c"]
assert basket.add("d") == ["c", "d"]
