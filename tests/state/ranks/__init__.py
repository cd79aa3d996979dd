from . import plain, with_lightning, with_loaders

FILES = plain, with_lightning, with_loaders
CASES = {name: case for file in FILES for name, case in vars(file).items() if name.startswith("case_")}
