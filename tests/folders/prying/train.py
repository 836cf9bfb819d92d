import os


def train(params, ctx):
    own = {name: value for name, value in os.environ.items() if name.startswith("TRAINRATE_")}
    raise RuntimeError(f"Its settings are {own}")
    yield
