"""A stand-in for a simulator."""

import math
import sys


def curve(amount, rate):
    return [(time / 2, amount * math.exp(-rate * time / 2)) for time in range(9)]


def residuals(amount, rate):
    return [level - 3 * math.exp(-0.8 * time) + 0.02 * math.cos(7 * time) for time, level in curve(amount, rate)]


if __name__ == "__main__":
    amount, rate = map(float, sys.argv[1:])
    print("total =", amount / rate)
    print("half =", math.log(2) / rate)
    print("yield =", 7 - (amount - 2) ** 2 - math.log(rate * amount) ** 2)
    with open("levels.csv", "w") as table:
        table.writelines(f"{time},{level}\n" for time, level in [("time", "level"), *curve(amount, rate)])
