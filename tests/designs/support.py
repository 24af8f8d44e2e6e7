QUICK = {"executor": "inline", "run_dir": False, "workers": 8, "seed": 0}


def recording(function):
    """The function, and the list of the points that it is given."""
    points = []

    def recorded(x):
        points.append(x.copy())
        return function(x)

    return recorded, points
