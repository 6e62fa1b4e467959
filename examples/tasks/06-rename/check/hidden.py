import cart
import shop

assert shop.price(2, 3) == 6
assert cart.cost([]) == 0
assert cart.cost([(2, 3), (1, 1)]) == 7
assert hasattr(shop, "calc") is False
