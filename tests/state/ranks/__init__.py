from . import plain, with_lightning, with_loaders, with_panoptic

FILES = plain, with_lightning, with_loaders, with_panoptic
CASES = {name: case for file in FILES for name, case in vars(file).items() if name.startswith("case_")}
