from . import plain, with_lightning

CASES = {
    name: case for file in (plain, with_lightning) for name, case in vars(file).items() if name.startswith("case_")
}
