import json, os
KN = json.loads(os.environ.get("KN", "{}"))
def K(name, default):
    return KN.get(name, default)
